local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"
local tutorial = require "spec.support.tutorial"

describe("the manual", function()
  local user_pages = shell.glob "docs/*.md"
  local pages = shell.glob "docs/internals/*.md"
  for _, page in ipairs(user_pages) do
    table.insert(pages, page)
  end

  it("has at most 15 pages for users", function() assert.is_true(#user_pages <= 15, #user_pages .. " pages") end)

  it(
    "starts with commands that do as it shows",
    function() assert.equal(4, #tutorial.run("docs/getting-started.md", { "docs/examples/transpose.cu" })) end
  )

  it(
    "teaches writing a probe with a script that does as it shows",
    function() assert.equal(7, #tutorial.run("docs/writing-probes.md", { "docs/examples/triangle.cu" })) end
  )

  it(
    "has one-liners that do as it shows",
    function() assert.equal(14, #tutorial.run("docs/one-liners.md", { "docs/examples/transpose.cu" })) end
  )

  it("teaches a probe that counts every element of a vector load", function()
    local script = shell.scratch "zeros" .. "/zeros.lua"
    shell.write(script, tutorial.steps("docs/writing-probes.md")[2].files["zeros.lua"])
    local body = "mad.wide.u32 %d0, %t, 16, %a; ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%d0]; ret;"
    -- As floats, the words 0, 1, 2, ... are all far below 1.
    local outcome = kernels.probe(script, kernels.write(body), { options = { "--set", "below=1" } })
    assert.equal(32 * 4, outcome.kernel.metrics["zeros.loaded"])
  end)

  it("opens with a probe that gives a kernel with no stores no figure", function()
    local script = "docs/examples/sectors.lua"
    assert.is_truthy(shell.read("README.md"):find(shell.read(script), 1, true))
    local skipped = kernels.write "setp.eq.u32 %p0, %n, 1; @%p0 st.global.u32 [%pb], %t; ret;"
    local first, second = kernels.probe(script, skipped), kernels.probe(script, skipped)
    assert.is_nil(first.kernel.metrics.sectors_per_store)
    assert.equal(0, (neutrino.command { "diff", first.folder, second.folder }))
    assert.equal(32 * 4 / 32, kernels.probe(script, skipped, { n = 1 }).kernel.metrics.sectors_per_store)
  end)

  it("shows the plots of a program whose result is 16/15", function()
    local outcome = neutrino.check({ "block_sched" }, { cuda.compile "docs/examples/sparse.cu" })
    assert.equal(("the first result is %.4f\n"):format(16 / 15), outcome.stdout)
  end)

  it("lists every page in the README", function()
    local readme = shell.read "README.md"
    for _, page in ipairs(pages) do
      assert(readme:find("(" .. page .. ")", 1, true), page)
    end
  end)

  it("names only source files that exist", function()
    local missing = {}
    for _, page in ipairs(pages) do
      for _, top in ipairs { "core", "lua/neutrino", "spec", "probes" } do
        for path in shell.read(page):gmatch("[ `=](" .. top .. "/[%w_/.-]*[%w/])") do
          if not shell.exists(path) then table.insert(missing, page .. ": " .. path) end
        end
      end
    end
    assert.same({}, missing)
  end)

  it("links only to files and headings that exist", function()
    local function has_heading(path, anchor)
      for heading in shell.read(path):gmatch "\n#+ ([^\n]+)" do
        if heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor then return true end
      end
    end
    local broken = {}
    for _, page in ipairs { "README.md", unpack(pages) } do
      for file, anchor in shell.read(page):gsub("```.-```", ""):gmatch "%]%(([%w_./-]*)#?([%w_-]*)%)" do
        local path = file == "" and page or (page:match ".*/" or "") .. file
        if not shell.exists(path) or anchor ~= "" and not has_heading(path, anchor) then
          table.insert(broken, ("%s: %s#%s"):format(page, file, anchor))
        end
      end
    end
    assert.same({}, broken)
  end)
end)
