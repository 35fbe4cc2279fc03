-- Usage: stylua.lua STYLUA check|format FILE...
-- conda-forge's StyLua parses only Lua 5.1, so 64-bit literals, gotos and labels pass through it disguised as names.
local shell = require "spec.support.shell"

local MARK = "J" .. "_"
local stylua, mode = arg[1], arg[2]

local function disguise(source)
  source = source:gsub("%f[%w_]%d[%xxX]*[uU]?[lL][lL]%f[^%w_]", MARK .. "%0")
  source = source:gsub("%f[%w_]goto ([%a_][%w_]*)", MARK .. "goto_%1()")
  return (source:gsub("::([%a_][%w_]*)::", MARK .. "label_%1()"))
end

local function reveal(source)
  source = source:gsub(MARK .. "label_([%w_]+)%(%)", "::%1::")
  source = source:gsub(MARK .. "goto_([%w_]+)%(%)", "goto %1")
  return (source:gsub("%f[%w_]" .. MARK .. "(%d[%xxX]*[uU]?[lL][lL])%f[^%w_]", "%1"))
end

local clean = true
for _, path in ipairs { unpack(arg, 3) } do
  local source = shell.read(path)
  local status, output, complaint = shell.run({ stylua, "--stdin-filepath", path, "-" }, { stdin = disguise(source) })
  local formatted = reveal(output)
  if status ~= 0 then
    io.write(path, ": ", complaint)
    clean = false
  elseif formatted ~= source and mode == "format" then
    shell.write(path, formatted)
  elseif formatted ~= source then
    local argv = { "diff", "-U0", "--label", path, "--label", "after make format", path, "-" }
    io.write((select(2, shell.run(argv, { stdin = formatted }))))
    clean = false
  end
end
os.exit(clean)
