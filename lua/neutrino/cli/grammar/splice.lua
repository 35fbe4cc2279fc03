local shared = require "neutrino.cli.grammar.shared"

---@param parser any
return function(parser)
  local splice = parser:command("splice", "Print a file's PTX with probes in it. Needs no device.")
  splice:usage "Usage: neutrino splice [SCRIPT...] FILE [options]"
  splice
    :argument("files", "Scripts, then a PTX file, fatbin, cubin, executable or library.")
    :argname("SCRIPT... FILE")
    :args "+"
  splice:option("-o --output", "Write to this file; to this folder, if there are several modules."):argname "OUT"
  splice
    :option("--arch", "Take the code that such a device would run, as in sm_90. Default: the newest PTX.")
    :argname "SM"
  shared.add_script_options(splice)
end
