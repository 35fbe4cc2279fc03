--- neutrino validate
local comparison = require "neutrino.capture.comparison"
local json = require "neutrino.sys.json"
local replayer = require "neutrino.capture.replayer"
local text = require "neutrino.report.text"
local words = require "neutrino.capture.words"

local FORMAT, FAILED = 1, 1

---@param captures { reference: table, new: table }
---@param paths { reference: string, new: string }
---@return string[]
local function warnings_about(captures, paths)
  local warnings = {}
  for _, side in ipairs { "reference", "new" } do
    local capture = captures[side]
    for _, warning in ipairs(capture.warnings) do
      table.insert(warnings, paths[side] .. ": " .. warning)
    end
    if capture.fault then
      table.insert(warnings, ("%s: its kernel ended with %s, so it has no outputs"):format(paths[side], capture.fault))
    end
  end
  return warnings
end

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  local settings, paths = replayer.comparing(options), { reference = options.reference, new = options.new }
  settings.capture, settings.other = options.reference, options.new
  local results = replayer.with_scratch(
    function(scratch) return replayer.run(console, replayer.command("validate", scratch, settings), scratch) end
  )
  local compared, out = comparison.judge(results.comparison), console.out
  local warnings = warnings_about({ reference = results.capture, new = results.other }, paths)
  for _, warning in ipairs(comparison.warnings(compared)) do
    table.insert(warnings, warning)
  end
  local passed = compared.passed and not results.capture.fault and not results.other.fault
  if options.json then
    local document = {
      format = FORMAT,
      passed = passed,
      comparison = compared,
      warnings = warnings,
      reference = results.capture,
      new = results.other,
    }
    out:write(json.encode(json.object(document, "format passed comparison warnings reference new")))
  else
    if not options.quiet then
      out:line(out:style(paths.reference, "bold"), "  ", words.launch(results.capture))
      out:line(out:style(paths.new, "bold"), "  ", words.launch(results.other), "\n")
      comparison.print(out, compared, paths)
    end
    for _, warning in ipairs(warnings) do
      text.finding(out, "warning", warning)
    end
    comparison.print_verdict(
      out,
      passed,
      compared.passed and not passed and "a kernel faulted" or comparison.outcome(compared)
    )
  end
  return passed and 0 or FAILED
end
