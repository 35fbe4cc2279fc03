---@param parser any
return function(parser)
  parser:command("help", "Explain a command or a bundled probe."):argument("topic"):argname("TOPIC"):args "?"
end
