-- report.html in headless Chromium. A script added to a copy of the page uses it, and leaves what it saw as the title.
local dkjson = require "dkjson"
local sample = require "spec.system.results.sample"
local shell = require "spec.support.shell"

local function browse(outcome, script, ...)
  local folder = shell.scratch "browser"
  local probe = [[<script>addEventListener("load", async () => {
    const $ = (selector) => document.querySelector(selector);
    const texts = (selector) => all(selector).filter((node) => node.checkVisibility())
      .map((node) => node.textContent.trim());
    document.title = "seen " + encodeURIComponent(JSON.stringify(await (async () => { %s })()));
  })</script>]]
  local page =
    shell.write(folder .. "/report.html", shell.read(outcome.folder .. "/report.html") .. probe:format(script))
  local words = { "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", ... }
  for _, word in ipairs { "--user-data-dir=" .. folder, "--virtual-time-budget=20000", "--dump-dom", "file://" .. page } do
    words[#words + 1] = word
  end
  local seen = assert(shell.check(words, { timeout = 300 }):match "<title>seen ([^<]*)", "the page's script failed")
  return (dkjson.decode((seen:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))))
end

describe("report.html in Chromium", function()
  if shell.run { "sh", "-c", "command -v chromium" } ~= 0 then return pending "needs chromium" end

  it("shows users' text as text and its pictures, away from its run, in light and in dark", function()
    local outcome = sample.marked_up()
    local script = [[
      const picture = $("img");
      picture.loading = "eager";
      await picture.decode();
      const scheme = () => getComputedStyle(document.documentElement).colorScheme, first = scheme();
      $("#theme").click();
      return [texts("summary .name"), texts(".listing .measured td:nth-child(2)")[0], all("script, img").length,
        picture.naturalWidth, performance.getEntriesByType("resource").length, first, scheme()];]]
    assert.same({ { sample.NAME }, sample.NAME, 3, 760, 0, "light", "dark" }, browse(outcome, script))
    assert.same({ "dark", "light" }, { unpack(browse(outcome, script, "--blink-settings=preferredColorScheme=0"), 6) })
  end)

  it("sorts, filters and opens 1,000 kernels", function()
    local seen = browse(
      sample.many(1000),
      [[const names = () => texts(".kernels .name"), seen = {};
        $(".kernels th").click();
        seen.by_name = names().slice(8, 11);
        $("select").value = "rank";
        $("select").dispatchEvent(new Event("change"));
        seen.by_rank = names().slice(0, 2);
        $(".kernels th:last-child").click();
        seen.reversed = names().slice(0, 2);
        $("#filter").value = "K77";
        $("#filter").dispatchEvent(new Event("input"));
        seen.filtered = [names().length, texts("summary").length, $("#matches").textContent];
        all(".kernels .name").find((link) => link.textContent === "k777").click();
        seen.opened = texts("[open] .metrics tbody tr:last-child td");
        return seen;]]
    )
    assert.same({
      by_name = { "k9", "k10", "k11" },
      by_rank = { "k1000", "k999" },
      reversed = { "k1", "k2" },
      filtered = { 11, 11, "11 of 1000" },
      opened = { "rank", "777 B", "bytes", "counted" },
    }, seen)
  end)
end)
