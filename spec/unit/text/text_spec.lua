local text = require "neutrino.text"
local units = require "neutrino.text.units"

describe("text", function()
  it(
    "leaves ordinary text alone",
    function() assert.equal("naïve<T> 矩阵 🚀", text.clean "naïve<T> 矩阵 🚀") end
  )

  it("spells out controls, reordering marks and bytes that are not UTF-8", function()
    for raw, shown in pairs {
      ["\27[2J"] = "\\x1b[2J",
      ["a\tb\r\n\0\127"] = "a\\tb\\r\\n\\x00\\x7f",
      ["\u{9b}1m"] = "\\u{9b}1m",
      ["\u{202e}x"] = "\\u{202e}x",
      ["\u{ffff}"] = "\\u{ffff}",
      ["caf\xe9!"] = "caf\\xe9!",
      ["\xc0\x80"] = "\\xc0\\x80",
      ["\xed\xa0\x80"] = "\\xed\\xa0\\x80",
      ["\xe7\x9f"] = "\\xe7\\x9f",
    } do
      assert.equal(shown, text.clean(raw))
    end
  end)

  it(
    "counts cells",
    function()
      assert.same({ 3, 4, 2, 1, 2 }, {
        text.width "abc",
        text.width "矩阵",
        text.width "µs",
        text.width "e\u{301}",
        text.width "🚀",
      })
    end
  )

  it("shortens from the middle, and never splits a character", function()
    assert.equal("transpose_naive", text.truncate("transpose_naive", 15))
    assert.equal("transp…aive", text.truncate("transpose_naive", 11))
    assert.equal("矩…法", text.truncate("矩阵的乘法", 6))
    assert.equal("e\u{301}e\u{301}…e\u{301}", text.truncate(("e\u{301}"):rep(5), 4))
    assert.same({ "…", "" }, { text.truncate("abc", 1), text.truncate("abc", 0) })
  end)

  it("wraps at spaces, and inside long words", function()
    assert.same({ "one two", "three" }, text.wrap("one two three", 7))
    assert.same({ "a", "bcde", "fg h" }, text.wrap("a bcdefg h", 4))
    assert.same({ "矩", "阵" }, text.wrap("矩阵", 3))
    assert.same({ "" }, text.wrap("", 3))
  end)
end)

describe("units.format", function()
  for _, case in ipairs {
    { "0 B", 0, "bytes" },
    { "1,023 B", 1023, "bytes" },
    { "1.5 KiB", 1536, "bytes" },
    { "1.50 KiB", 1537, "bytes" },
    { "1.00 MiB", 2 ^ 20 - 1, "bytes" },
    { "-80 GiB", -80 * 2 ^ 30, "bytes" },
    { "999 ns", 999, "ns" },
    { "8.2 µs", 8200, "ns" },
    { "10.0 µs", 9999, "ns" },
    { "1.00 ms", 999999, "ns" },
    { "3,600 s", 3.6e12, "ns" },
    { "1.55 TB/s", 1.55e12, "bytes/s" },
    { "12.5%", 1 / 8, "ratio" },
    { "100", 100 },
    { "100,000", 1e5, "count" },
    { "-123,456,789", -123456789 },
    { "1.23 G", 1234567890 },
    { "0.333", 1 / 3 },
    { "1e-06", 1e-6 },
    { "4,096 cycles", 4096, "cycles" },
    { "nan", 0 / 0, "ns" },
    { "-inf", -math.huge },
  } do
    it("gives " .. case[1], function() assert.equal(case[1], units.format(case[2], case[3])) end)
  end
end)
