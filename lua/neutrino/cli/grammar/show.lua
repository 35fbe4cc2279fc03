---@param parser any
return function(parser)
  local show = parser:command("show", "Print a run's summary.")
  show:argument("run", "A run's folder, or a summary.json."):argname "RUN"
  show:option("-k --kernel", "Show only kernels with this in their name or label."):argname("TEXT"):count "*"
  show:option("--exclude", "Leave such kernels out."):argname("TEXT"):count "*"
  show:flag("--all", "Leave out no kernel or finding for length.")
  show:flag("--json", "Print it as JSON.")
end
