# A GitHub Actions workflow that fails a pull request if a kernel moves more memory or has more bank conflicts.
# It needs no GPU. Save it in .github/workflows/, and see docs/ci.md for making baseline.json.
name: Kernel gate
on: [pull_request]

jobs:
  gate:
    runs-on: ubuntu-latest
    container: debian:12
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4

      # Set the variable NEUTRINO_REPOSITORY to the OWNER/NAME of your copy of Neutrino.
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.NEUTRINO_REPOSITORY }}
          path: .neutrino

      - name: Install Neutrino and nvcc
        run: |
          apt-get update && apt-get install -y make
          make -C .neutrino
          echo "$PWD/.neutrino/build/bin" >>"$GITHUB_PATH"
          echo "$PWD/.neutrino/build/cuda/bin" >>"$GITHUB_PATH"

      - name: Build
        run: |
          nvcc -lineinfo transpose.cu -o transpose

      - name: Measure
        run: |
          neutrino run gmem_bytes coalescing banks --device cpu --strict -o run --force -- ./transpose 128

      - name: Gate
        run: |
          limits=(--max launches=0 --max 'gmem.*_bytes=0%' --max 'gmem.*_sectors=5%' --max smem.bank_conflicts=0)
          neutrino diff baseline.json run "${limits[@]}" -q --format markdown >>"$GITHUB_STEP_SUMMARY" || true
          neutrino diff baseline.json run "${limits[@]}" -q --format junit >run/junit.xml || true
          neutrino diff baseline.json run "${limits[@]}"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: neutrino
          path: |
            run/report.html
            run/summary.json
            run/junit.xml
