std = "luajit"
max_line_length = 120
self = false

files["spec/**/*_spec.lua"] = { std = "+busted" }

-- Premake's whole interface is globals.
files["premake5.lua"] = { ignore = { "113" } }
