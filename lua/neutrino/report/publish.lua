--- Writes a run's reports, and prints the one for the terminal.
local fs = require "neutrino.fs"
local markdown = require "neutrino.report.markdown"
local overview = require "neutrino.report.overview"
local text = require "neutrino.report.text"

---@param run nt.Run
---@param summary table As read from summary.json.
---@param out neutrino.Terminal
---@param quiet boolean? Prints only warnings and errors.
return function(run, summary, out, quiet)
  fs.write(run.folder .. "/report.md", markdown.render(summary, run.sections, run.sources))
  if not quiet then return text.print(out, summary, run.sections, run.folder, run.sources) end
  for _, finding in ipairs(overview.findings(summary)) do
    text.finding(out, finding.level, finding.message)
  end
end
