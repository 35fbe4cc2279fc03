---@param parser any
return function(parser)
  local analyze = parser:command("analyze", "Run the analyses again on a saved run, with no device.")
  analyze:usage "Usage: neutrino analyze [SCRIPT...] RUN [options]"
  analyze
    :argument("paths", "Scripts to use in place of those saved in the run, and then the run's folder.")
    :argname("[SCRIPT...] RUN")
    :args "*"
  analyze:option("-o --output", "Write the reports here, and leave the run as it is."):argname "DIR"
  analyze:flag("--force", "Replace an earlier run in that folder.")
  analyze:option("--set", "Give a script's parameter a value."):argname("[SCRIPT.]NAME=VALUE"):count "*"
  analyze:flag("--strict", "Fail if a chosen launch went unprobed, none was chosen, or records were dropped or lost.")
  analyze:flag("--json", "Print the summary as JSON.")
  analyze:flag("-q --quiet", "Print only warnings and errors.")
end
