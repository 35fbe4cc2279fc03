local shared = require "neutrino.cli.grammar.shared"

---@param parser any
return function(parser)
  local inspect = parser:command("inspect", "Show the kernels of a run or a file, and their code. Needs no device.")
  inspect:usage "Usage: neutrino inspect RUN|FILE [-k KERNEL] [--ptx|--sass|--probed] [--source] [options]"
  inspect
    :argument("path", "A run, a capture, or an executable, library, object, fatbin, cubin or PTX file.")
    :argname "RUN|FILE"
  inspect:flag("--ptx", "Print the PTX, as a module that assembles.")
  inspect:flag("--sass", "Print the machine code. Needs nvdisasm.")
  inspect:flag("--probed", "Print the PTX with probes in it: a run's own, or those of --script.")
  inspect:flag("--source", "Put source lines among the PTX, or among the code that another option prints.")
  inspect:flag("--json", "Print one JSON document, with the code that other options ask for.")
  inspect:option("--script", "With --probed and a file: a script to splice in."):argname("SCRIPT"):count "*"
  inspect
    :option("--arch", "Take a file's code that such a device would run, as in sm_90. Default: the newest PTX.")
    :argname "SM"
  shared.add_script_options(inspect)
end
