---@param parser any
return function(parser)
  parser
    :command("help", "Explain a command or a probe, or show a page of the manual.")
    :argument("topic", "A command, a script or a page. With none, all are listed.")
    :argname("TOPIC")
    :args "?"
end
