local shared = require "neutrino.cli.grammar.shared"

---@param parser any
return function(parser)
  local capture = parser:command("capture", "Save one launch of a kernel, with its memory, to replay alone.")
  capture:usage "Usage: neutrino capture -k KERNEL [options] -o DIR -- COMMAND..."
  capture:option("-k --kernel", "The kernel, by its name, a part of it, or its id."):argname("KERNEL"):count "*"
  capture:option("--exclude", "Leave such kernels out."):argname("TEXT"):count "*"
  capture:option("--launch", "Its nth launch, from 1. Default: the first."):argname("N"):convert(shared.launch_range)
  capture:option("--range", "Choose only launches inside this NVTX range, and count --launch there."):argname "NAME"
  capture
    :option("--reach", "Save only memory this near to a pointer, for a huge pool. Default: whole allocations.")
    :argname("SIZE")
    :convert(shared.size)
  capture:option("-o --output", "The capture's folder."):argname "DIR"
  capture:flag("--force", "Replace an earlier capture in that folder.")
  shared.add_device_options(capture)
  capture
    :option("--max-wait", "How long to wait for the kernel, and for the work before it. Default: 60.")
    :argname("SECONDS")
    :convert(shared.seconds)
  capture:flag("-q --quiet", "Print only warnings and errors.")
end
