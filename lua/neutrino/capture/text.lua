--- A replay in the terminal.
local comparison = require "neutrino.capture.comparison"
local diff_text = require "neutrino.diff.text"
local report_text = require "neutrino.report.text"
local units = require "neutrino.text.units"
local words = require "neutrino.capture.words"

local text = {}

---@param out neutrino.Terminal
---@param document table
local function print_heading(out, document)
  local count = words.allocation_count(document.capture) + document.capture.memory.untouched_allocations
  local moved = document.relocated
  out:line(words.launch(document.capture))
  out:paragraph(
    ("Replayed on %s, %s."):format(
      words.device(document.device),
      moved == 0 and "at the original addresses"
        or ("with %d of %s relocated"):format(moved, words.counted(count, "allocation"))
    )
  )
  out:line()
end

---@param out neutrino.Terminal
---@param document table
local function print_times(out, document)
  local rows = {}
  for index, program in ipairs { document.original, document.variant } do
    local time = program.time_ns
    rows[index] = {
      index == 1 and "original" or program.name,
      time and time.median,
      time and time.min,
      time and time.max,
      words.shape(program.grid),
      words.shape(program.block),
      program.registers,
      (program.shared_bytes or 0) + program.shared,
      program.blocks_per_sm,
    }
  end
  out:table({
    { title = "Code" },
    { title = "Median", unit = "ns" },
    { title = "Min", unit = "ns" },
    { title = "Max", unit = "ns" },
    { title = "Grid", optional = true },
    { title = "Block", optional = true },
    { title = "Registers", optional = true },
    { title = "Shared", unit = "bytes", optional = true },
    { title = "Blocks/SM", optional = true },
  }, rows, { indent = 2 })
  local time = document.original.time_ns
  if time then
    out:line(
      out:style(("  Times are %s, over %s."):format(document.time_basis, words.counted(#time.runs, "repeat")), "dim")
    )
  end
  if not document.speedup then return end
  local other = document.variant.time_ns
  local poisoned = document.variant.poisoned and document.variant.poisoned.comparison
  local differs = document.variant.comparison.verdict == "mismatch" or poisoned and not poisoned.passed
  local overlap = document.speedup ~= 1 and other.min <= time.max and time.min <= other.max
  out:line(
    "\n",
    out:style(("Speed-up: %.2f×"):format(document.speedup), "bold"),
    (" (%s%s)"):format(document.time_basis, overlap and ", and within the spread" or ""),
    (", from %s to %s"):format(units.format(time.median, "ns"), units.format(other.median, "ns")),
    differs and out:style(", but its outputs differ", "bold red") or ""
  )
end

---@param out neutrino.Terminal
---@param compared table?
---@param title string
---@param names { reference: string, new: string }
local function print_section(out, compared, title, names)
  if not compared or compared.verdict == "nothing compared" then return end
  out:line("\n", out:style(title, "bold"))
  comparison.print(out, compared, names)
end

---@param out neutrino.Terminal
---@param document table
function text.print_verdict(out, document)
  for _, warning in ipairs(document.warnings) do
    report_text.finding(out, "warning", warning)
  end
  for _, check in ipairs(document.checks) do
    comparison.print_verdict(out, check.passed, check.message)
  end
end

---@param out neutrino.Terminal
---@param document table From capture/verdict.lua.
---@param changes nt.Comparison? Of the scripts' metrics.
function text.print(out, document, changes)
  local original, variant = document.original, document.variant
  print_heading(out, document)
  print_times(out, document)
  if changes then
    out:line()
    diff_text.print(out, changes)
  end
  if not document.capture.fault and not (variant and original.comparison.passed) then
    local names = { reference = "the capture", new = "the replay" }
    print_section(out, original.comparison, "The original against the capture", names)
  end
  if variant then
    local names = { reference = "the original", new = "the variant" }
    print_section(out, variant.comparison, "The variant against the original", names)
    local poisoned = variant.poisoned and variant.poisoned.comparison
    if poisoned and variant.comparison.passed and not poisoned.passed then
      print_section(out, poisoned, "The same, with other bytes in the outputs beforehand", names)
    end
  end
  for index, program in ipairs { original, variant } do
    local title = ("The %s against itself"):format(index == 1 and "original" or "variant")
    print_section(out, program.repeat_comparison, title, { reference = "the first run", new = "a repeat" })
  end
  out:line()
  text.print_verdict(out, document)
end

return text
