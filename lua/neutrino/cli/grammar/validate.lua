local comparing = require "neutrino.cli.grammar.comparing"

---@param parser any
return function(parser)
  local validate = parser:command("validate", "Compare the outputs of two captures.")
  validate:usage "Usage: neutrino validate REF NEW [options]"
  validate:argument("reference", "The capture that is taken to be right."):argname "REF"
  validate:argument("new", "A capture of the same launch from another build."):argname "NEW"
  comparing.add_options(validate)
  validate:flag("-q --quiet", "Print only warnings and the verdict.")
end
