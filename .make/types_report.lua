-- Prints what lua-language-server's JSON report says of the named files, and fails if it says anything.
local json = require "dkjson"

local file = io.open(arg[1])
local report = file and json.decode(file:read "*a") or {}
local clean = true

for uri, findings in pairs(report) do
  local path = uri:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
  for _, name in ipairs { unpack(arg, 2) } do
    for _, finding in ipairs(path:sub(-#name - 1) == "/" .. name and findings or {}) do
      local start = finding.range.start
      local message = finding.message:match "[^\n]*"
      print(("%s:%d:%d: %s [%s]"):format(name, start.line + 1, start.character + 1, message, finding.code))
      clean = false
    end
  end
end

os.exit(clean)
