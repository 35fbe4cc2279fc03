local shell = require "spec.support.shell"
local terminal = require "neutrino.text.terminal"
local text = require "neutrino.text"

local columns = {
  { title = "Kernel", key = "label" },
  { title = "Launches", key = "launches" },
  { title = "Time", key = "time", unit = "ns" },
  { title = "Read", key = "read", unit = "bytes" },
}

describe("a table", function()
  it("aligns text left and numbers right, by cells", function()
    local rows = {
      { label = "矩阵", launches = 1200ULL, time = 8200, read = 2 ^ 20 },
      { label = "a\27[m\n", launches = 2, time = 5 },
    }
    local expected = [[
Kernel     Launches    Time   Read
矩阵          1,200  8.2 µs  1 MiB
a\x1b[m\n         2    5 ns      -
]]
    assert.equal(expected, terminal.layout(columns, rows))
  end)

  it("fits any width without losing a number", function()
    local rows = { { label = ("矩阵_name"):rep(20), launches = 123456, time = 8200, read = 1536 } }
    for width = 20, 200, 3 do
      local output = terminal.layout(columns, rows, { width = width, indent = 2 })
      for line in output:gmatch "[^\n]+" do
        assert.is_true(text.width(line) <= width, line)
      end
      for _, number in ipairs { "123,456", "8.2 µs", "1.5 KiB" } do
        assert.matches(number, output, 1, true)
      end
    end
  end)

  it("drops optional columns before it continues in a second table", function()
    local specs = { "Name", { title = "Aaaaaaaa" }, { title = "Bbbbbbbb", optional = true }, { title = "Cccccccc" } }
    local rows = { { "k", 1, 2, 3 } }
    assert.equal("Name  Aaaaaaaa  Cccccccc\nk            1         3\n", terminal.layout(specs, rows, { width = 24 }))
    local split = "Name  Aaaaaaaa\nk            1\n\nName  Cccccccc\nk            3\n"
    assert.equal(split, terminal.layout(specs, rows, { width = 23 }))
  end)

  it("wraps a column that asks for it", function()
    local output = terminal.layout({ "", { wrap = true } }, { { "k", "has no PTX to probe" } }, {
      width = 14,
      header = false,
    })
    assert.equal("k  has no PTX\n   to probe\n", output)
  end)

  it("styles a cell and not its padding", function()
    local specs = { { title = "Value", unit = function(row) return row.unit end, style = "red" } }
    local output = terminal.layout(specs, { { 5, unit = "ns" } }, { colour = true })
    assert.equal("\27[1mValue\27[0m\n \27[31m5 ns\27[0m\n", output)
  end)

  it("refuses an unknown field", function()
    assert.error_matches(function() terminal.layout({ { units = "ns" } }, {}) end, "column 1: unknown field 'units'")
  end)
end)

describe("terminal.open", function()
  local program = [[
    local out = require("neutrino.text.terminal").open(io.stdout)
    out:status "working"
    out:line(out:style("x", "red"), " ", tostring(out.columns))
  ]]

  local function output(on_terminal, env)
    local argv = { ".make/lua", "-e", program }
    if on_terminal then argv = { "script", "-qec", "stty cols 57; " .. shell.quote(argv), "/dev/null" } end
    local variables = { SHELL = "/bin/sh", TERM = "xterm", NO_COLOR = false, COLUMNS = false }
    for name, value in pairs(env or {}) do
      variables[name] = value
    end
    return (shell.check(argv, { env = variables }):gsub("\r\n", "\n"))
  end

  it(
    "uses a terminal's colour and width, and erases progress",
    function() assert.equal("\27[2mworking\27[0m\r\27[K\27[31mx\27[0m 57\n", output(true)) end
  )

  it("obeys NO_COLOR", function() assert.equal("working\r\27[Kx 57\n", output(true, { NO_COLOR = "1" })) end)

  it("sends no escapes to a dumb terminal or a file", function()
    assert.equal("x 57\n", output(true, { TERM = "dumb" }))
    assert.equal("x nil\n", output(false))
  end)

  it("takes its width from COLUMNS", function() assert.equal("x 99\n", output(false, { COLUMNS = 99 })) end)
end)
