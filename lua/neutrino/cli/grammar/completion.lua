---@param parser any
return function(parser)
  local completion = parser:command("completion", "Print a script that makes a shell complete these commands.")
  completion:argument("shell", "The shell."):choices { "bash", "zsh" }
  completion:epilog "Put 'source <(neutrino completion bash)' in ~/.bashrc, or the same with zsh in ~/.zshrc, after compinit."
end
