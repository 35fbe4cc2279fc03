---@param parser any
return function(parser)
  parser
    :command("doctor", "Check the driver, the devices and the toolkit, and probe one launch.")
    :option("--device", "As for run. Default: auto.")
    :argname "DEVICE"
end
