---@param parser any
return function(parser)
  local show = parser:command("show", "Print a run's summary.")
  show:argument("run", "A run's folder, or a summary.json."):argname "RUN"
  show:flag("--json", "Print it as JSON.")
end
