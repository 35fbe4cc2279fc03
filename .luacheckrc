std = "luajit"
max_line_length = 120
-- StyLua decides the width of code, and runs a little over where it joins a function into one line.
max_code_line_length = 130
self = false

files["spec/**/*_spec.lua"] = { std = "+busted" }

-- Premake's whole interface is globals.
files["premake5.lua"] = { ignore = { "113", "143" } }
