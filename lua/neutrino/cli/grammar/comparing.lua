--- The options that `replay` and `validate` share.
local comparing = {}

---@param option string
---@return fun(text: string): number?, string?
local function tolerance(option)
  return function(text)
    local number = text:match "^[%d.][%d.eE+-]*$" and tonumber(text)
    if number and number < math.huge then return number end
    return nil, ("%s needs a number from 0, such as 1e-5, got '%s'"):format(option, text)
  end
end

---@param option string
---@param least integer
---@param most integer
---@return fun(text: string): integer?, string?
function comparing.whole_number(option, least, most)
  return function(text)
    local number = tonumber(text:match "^%d+$" or "")
    if number and number >= least and number <= most then return number end
    return nil, ("%s needs a whole number from %d to %d, got '%s'"):format(option, least, most, text)
  end
end

---@param command any
function comparing.add_options(command)
  command
    :option("--atol", "The absolute error that a float may have. Default: 0.")
    :argname("X")
    :convert(tolerance "--atol")
  command
    :option("--rtol", "A further error, as a fraction of the reference. Default: 0.")
    :argname("X")
    :convert(tolerance "--rtol")
  command
    :option("--ulps", "A float also passes within this many steps of its type. Default: 0.")
    :argname("N")
    :convert(comparing.whole_number("--ulps", 0, 2 ^ 52))
  command:flag("--equal-nan", "Let a NaN match a NaN that has other bits.")
  command
    :option("--type", "The elements' type, such as f16 or 2=bf16 for argument 2. Default: from the PTX.")
    :argname("[ARRAY=]TYPE")
    :count "*"
  command:flag("--json", "Print one JSON document.")
end

return comparing
