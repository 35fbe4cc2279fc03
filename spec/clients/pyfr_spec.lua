local environment = require "spec.clients.environment"
local shell = require "spec.support.shell"

local here = shell.root .. "/spec/clients/"

describe("PyFR", function()
  local status, metis = shell.run({ ".make/tool", "metis" }, { timeout = 600 })
  if status ~= 0 or shell.run { "mpirun", "--version" } ~= 0 then
    pending "needs Open MPI (openmpi-bin), and micromamba for METIS"
    return
  end

  local env = environment.with({ "pyfr==3.1", "gimmik==4.0", "numpy==2.4.6", "h5py==3.16.0", "mpi4py==4.1.2" }, {
    PYFR_METIS_LIBRARY_PATH = metis:gsub("\n$", "/lib/libmetis.so"),
    OMPI_ALLOW_RUN_AS_ROOT = 1,
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1,
    OMPI_MCA_btl = "self,vader",
    OMPI_MCA_plm = "isolated",
    OMPI_MCA_rmaps_base_oversubscribe = 1,
  })
  local folder = shell.scratch "pyfr"
  local mesh = folder .. "/square.pyfrm"

  local function python(script, ...)
    return (shell.check({ "python3", here .. script, ... }, { env = env, cwd = folder, timeout = 600 }))
  end

  --- Returns the path of the last solution.
  local function solve(...)
    local argv, output = { ... }, shell.scratch "pyfr"
    for _, word in ipairs { "python3", here .. "pyfr_main.py", "run", "-b", "cuda", mesh, here .. "pyfr_case.ini" } do
      argv[#argv + 1] = word
    end
    shell.check(argv, { env = env, cwd = output, timeout = 600 })
    return output .. "/wave-1.pyfrs"
  end

  python("pyfr_main.py", "import", shell.write(folder .. "/square.msh", python("pyfr_case.py", "mesh")), mesh)
  local alone = solve()

  -- In that time the density changes by up to 0.2 * 2 pi * 0.03, or 0.038.
  it(
    "carries a wave as the exact solution does",
    function() assert.near(0, tonumber(python("pyfr_case.py", "error", mesh, alone, 0.02)), 0.002) end
  )

  it("gives the same on two ranks", function()
    python("pyfr_main.py", "partition", "add", mesh, 2)
    assert.near(0, tonumber(python("pyfr_case.py", "compare", alone, solve("mpirun", "-n", 2))), 1e-12)
  end)
end)
