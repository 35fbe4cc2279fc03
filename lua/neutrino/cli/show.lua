--- neutrino show
local fs = require "neutrino.fs"
local summary = require "neutrino.report.summary"
local text = require "neutrino.report.text"

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  local document, encoded = summary.read(options.run)
  if options.json then
    console.out:write(encoded)
    return 0
  end
  local folder = fs.is_folder(options.run) and options.run:gsub("([^/])/+$", "%1") or options.run:match "^(.+)/" or "."
  local shown, problem = pcall(function()
    console.out:paragraph(("%s, on %s"):format(table.concat(document.command, " "), document.device.name))
    text.print(console.out, document, {}, folder)
  end)
  if not shown then
    error(("%s lacks part of a run's summary (%s)"):format(options.run, tostring(problem):gsub("^.*:%d+: ", "")), 0)
  end
  return 0
end
