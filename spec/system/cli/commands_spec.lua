-- Help, colour, progress and completion, on a real terminal and in real shells.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"
local text = require "neutrino.text"

local function names_in(pattern)
  local names = {}
  for _, path in ipairs(shell.glob(pattern)) do
    names[#names + 1] = path:match "([^/]*)%.%a+$"
  end
  return names
end

local COMMANDS = {}
for _, name in ipairs(names_in "lua/neutrino/cli/grammar/*.lua") do
  local declares = shell.read("lua/neutrino/cli/grammar/" .. name .. ".lua"):find(':command%(%s*"' .. name)
  COMMANDS[#COMMANDS + 1] = declares and name or nil
end
assert(#COMMANDS >= 10)

local function on_terminal(words, env)
  env = env or {}
  env.TERM, env.NO_COLOR, env.PAGER = env.TERM or "xterm", env.NO_COLOR or false, env.PAGER or ""
  return (
    select(2, shell.run({ "script", "-qec", shell.quote { neutrino.path, unpack(words) }, "/dev/null" }, { env = env }))
  )
end

describe("help", function()
  it("fits 60 columns, for every command", function()
    for _, command in ipairs(COMMANDS) do
      local status, stdout = neutrino.command({ command, "--help" }, { env = { COLUMNS = 60 } })
      assert.equal(0, status, command)
      assert.matches("^Usage: neutrino " .. command .. ".*%-%-help", stdout)
      for line in stdout:gmatch "[^\n]+" do
        assert.is_true(text.width(line) <= 60, line)
      end
    end
  end)

  it("lists and shows every page of the manual, with its tables laid out", function()
    local _, index = neutrino.command { "help" }
    local pages = names_in "docs/*.md"
    for _, name in ipairs(names_in "docs/internals/*.md") do
      table.insert(pages, "internals/" .. name)
    end
    for _, page in ipairs(pages) do
      local status, stdout = neutrino.command({ "help", page }, { env = { COLUMNS = 80 } })
      assert.equal(0, status, page)
      assert.matches("\n  " .. page .. " ", index, 1, true)
      assert.matches(shell.read("docs/" .. page .. ".md"):match("^# (%a+)"):upper(), stdout, 1, true)
      assert.not_matches("\n|%-%-", stdout)
    end
    assert.matches("\n  0 +Success.\n", (select(2, neutrino.command { "help", "commands" })))
  end)

  it("lists the pages for users in the README's order", function()
    local listed, in_readme = {}, {}
    local _, index = neutrino.command({ "help" }, { env = { COLUMNS = 120 } })
    for name in index:match("The manual:(.-)\n\n"):gmatch "\n  (%S+)" do
      table.insert(listed, name)
    end
    for name in shell.read("README.md"):gmatch "\n| %[[%w-]+%]%(docs/([%w-]+)%.md%)" do
      table.insert(in_readme, name)
    end
    assert.same(in_readme, listed)
  end)

  it("names the topic that a link leads to, within docs/internals and out of it", function()
    local function words_of(topic) return (select(2, neutrino.command { "help", topic }):gsub("%s+", " ")) end
    assert.matches("(neutrino help internals/formats)", words_of "results", 1, true)
    assert.matches("(neutrino help internals/formats)", words_of "internals/capture", 1, true)
    assert.matches("(neutrino help tuning)", words_of "internals/capture", 1, true)
  end)

  it(
    "leads from a command to the page that explains it",
    function() assert.matches("'neutrino help ci'", (select(2, neutrino.command { "help", "diff" })), 1, true) end
  )

  it(
    "gives a probe's parameters",
    function() assert.matches("page=4096 +bytes in a row", (select(2, neutrino.command { "help", "dmat" }))) end
  )

  it(
    "goes through the pager on a terminal",
    function() assert.equal("Usage: neutrino COMMAND [options]\r\n", on_terminal({ "help" }, { PAGER = "head -n 1" })) end
  )

  for expected, words in pairs {
    ["'diff'"] = { "dif" },
    ["'--format'"] = { "diff", "a", "b", "--fromat", "junit" },
    ["'coalescing'"] = { "run", "coalesing", "--", "true" },
    ["'lua-api'"] = { "help", "lua_api" },
  } do
    it("suggests " .. expected, function()
      local status, _, stderr = neutrino.command(words)
      assert.equal(2, status)
      assert.matches("did you mean " .. expected .. "?", stderr, 1, true)
    end)
  end
end)

describe("colour", function()
  it("is only for a terminal, and never with NO_COLOR", function()
    assert.matches("\27%[1m", on_terminal { "list" })
    assert.not_matches("\27", on_terminal({ "list" }, { NO_COLOR = 1 }))
    assert.not_matches("\27", on_terminal({ "list" }, { TERM = "dumb" }))
    assert.not_matches("\27", (select(2, neutrino.command { "list" })))
  end)
end)

describe("progress", function()
  it("shows on a terminal once work is long, but not with --quiet, which prints nothing", function()
    local folder = kernels.probe("dmat", kernels.write "ld.global.u32 %r2, [%pa]; ret;").folder
    local slow = neutrino.script [[nt.on("report", function() os.execute "sleep 0.5" end)]]
    assert.matches(
      "neutrino: reading accesses of kernel[^\n]*\r\27%[K",
      on_terminal { "analyze", slow, "dmat", folder }
    )
    assert.equal("", on_terminal { "analyze", "-q", slow, "dmat", folder })
  end)
end)

describe("completion", function()
  local folder = shell.scratch "completion"
  shell.write(folder .. "/my run/summary.json", "")

  --- Types each line and a tab into an interactive shell, which then prints the words that it became.
  local DRIVER = [[
    zmodload zsh/zpty
    zpty shell "$1"
    zpty -w shell "$2"
    shift 2
    for line; do
      zpty -w shell "$line"$'\t'$'\C-a'"printf '<%s>' "$'\C-e'"; echo end\$((1 + 1))"
      zpty -r shell output '*end2*'
      print -r -- "$output"
    done
    zpty -d shell]]

  local CASES = {
    { "neutrino di", "<diff>" },
    { "neutrino comp", "<completion>" },
    { "neutrino run coal", "<run><coalescing>" },
    { "neutrino run dmat --stri", "<run><dmat><--strict>" },
    { "neutrino run --device g", "<run><--device><gpu>" },
    { "neutrino diff a b --format=ju", "<diff><a><b><--format=junit>" },
    { "neutrino show my", "<show><my run" },
    { "neutrino help lua-", "<help><lua-api>" },
    { "neutrino run dmat -- sha256s", "<run><dmat><--><sha256sum>" },
  }

  for name, start in pairs {
    bash = { "bash --norc -i", "" },
    zsh = { "zsh -f -i", "bindkey -e; autoload -U compinit; compinit -u -D; " },
  } do
    it("works in " .. name, function()
      if shell.run { "sh", "-c", "command -v zsh" } ~= 0 then return pending "needs zsh" end
      local words =
        { "zsh", "-f", "-c", DRIVER, "zsh", start[1], start[2] .. "source <(neutrino completion " .. name .. ")" }
      for _, case in ipairs(CASES) do
        words[#words + 1] = case[1]
      end
      local env = {
        PATH = shell.build .. "/bin:" .. os.getenv "PATH",
        TERM = "dumb",
        HISTFILE = "/dev/null",
        INPUTRC = "/dev/null",
      }
      local typed = shell.check(words, { cwd = folder, env = env, timeout = 60 })
      for _, case in ipairs(CASES) do
        assert.matches("<neutrino>" .. case[2], typed, 1, true)
      end
    end)
  end
end)
