--- neutrino show
local checked = require "neutrino.run.checked"
local fs = require "neutrino.sys.fs"
local selection = require "neutrino.script.selection"
local summary = require "neutrino.run.summary"
local text = require "neutrino.report.text"

--- Keeps the chosen kernels, and their findings.
---@param document table
---@param options table
local function choose(document, options)
  local kernels, findings, kept = {}, {}, {}
  local choice = { kernels = options.kernel, excluded = options.exclude } ---@type any
  for _, kernel in ipairs(document.kernels) do
    kept[kernel.label] = selection.chooses(choice, kernel, kernel.label)
    if kept[kernel.label] then kernels[#kernels + 1] = kernel end
  end
  if #kernels == 0 and #document.kernels > 0 then error("-k and --exclude leave no kernel of " .. options.run, 0) end
  for _, finding in ipairs(document.findings) do
    if kept[finding.kernel] ~= false then findings[#findings + 1] = finding end
  end
  document.kernels, document.findings = kernels, findings
end

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  local document, encoded = summary.read(options.run)
  if options.json then
    if #options.kernel + #options.exclude > 0 then
      error("--json prints the whole summary, so it takes no -k or --exclude", 0)
    end
    console.out:write(encoded)
    return 0
  end
  choose(checked(document, options.run), options)
  local folder = fs.is_folder(options.run) and options.run:gsub("([^/])/+$", "%1") or options.run:match "^(.+)/" or "."
  console.out:paragraph(("%s, on %s"):format(table.concat(document.command, " "), document.device.name))
  text.print(console.out, document, {}, fs.exists(folder .. "/report.html") and folder or nil, nil, options.all)
  return 0
end
