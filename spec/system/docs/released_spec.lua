-- A released name stays in the product, and may leave released.txt only with an upgrade step in the changelog.
local names = require "spec.support.names"
local shell = require "spec.support.shell"

local RELEASED, CHANGELOG = "spec/fixtures/released.txt", "docs/changelog.md"

--- The names in one version of released.txt, each as { group, name }.
local function entries(text)
  local found = {}
  for group, listed in text:gmatch "\n([^#\n:]+):([^\n]*)" do
    for name in listed:gmatch "%S+" do
      found[#found + 1] = { group, name }
    end
  end
  return found
end

--- Whether one line under "When you upgrade" has the name in backquotes, and says that it is removed or renamed.
--- It may be written with its owner, as in `nt.clock` or `run:table`.
local function has_upgrade_step(changelog, name)
  local quoted = "%f[%w_-]" .. name:gsub("%p", "%%%0") .. "`"
  for steps in (changelog .. "\n## "):gmatch "When you upgrade(.-)\n## " do
    for line in steps:gmatch "[^\n]+" do
      if line:find(quoted) and (line:find "removed" or line:find "renamed") then return true end
    end
  end
  return false
end

--- The names that an earlier version lists, the current one does not, and the changelog has no step for.
local function dropped_silently(earlier, current, changelog)
  local kept, dropped = {}, {}
  for _, entry in ipairs(entries(current)) do
    kept[table.concat(entry, ": ")] = true
  end
  for _, entry in ipairs(entries(earlier)) do
    local title = table.concat(entry, ": ")
    if not kept[title] and not has_upgrade_step(changelog, entry[2]) then dropped[#dropped + 1] = title end
  end
  return dropped
end

describe("what was released", function()
  it("still has each option, Lua name, metric, JSON key and column", function()
    local present, released, lost = names(), entries(shell.read(RELEASED)), {}
    for _, entry in ipairs(released) do
      local group, name = unpack(entry)
      if not (present[group] or {})[name] then table.insert(lost, group .. ": " .. name) end
    end
    assert.same({}, lost)
    assert.is_true(#released > 0)
  end)

  it("has left released.txt only with an upgrade step", function()
    local _, shallow = shell.run { "git", "rev-parse", "--is-shallow-repository" }
    if shallow ~= "false\n" or not shell.exists ".git" then return pending "needs the repository's history" end
    local current, changelog = shell.read(RELEASED), shell.read(CHANGELOG)
    assert.matches(CHANGELOG, current, 1, true)
    for commit in shell.check({ "git", "log", "--full-history", "--format=%h", "--", RELEASED }):gmatch "%x+" do
      local earlier = shell.check { "git", "show", commit .. ":" .. RELEASED }
      -- Versions whose header does not state the rule include drafts from before the first release.
      if earlier:find(CHANGELOG, 1, true) then
        assert.same({}, dropped_silently(earlier, current, changelog), commit)
      end
    end
  end)
end)

describe("a name that leaves released.txt", function()
  local function dropped(changelog)
    return dropped_silently(
      "#\noptions run: --sync --set\n",
      "#\noptions run: --set\noptions show: --sync\n",
      changelog
    )
  end

  it("is excused by an upgrade step that says it is removed or renamed", function()
    assert.same({}, dropped "## 2\nWhen you upgrade:\n| `--sync` is removed. | Leave it out. |\n")
    assert.same({}, dropped "## 3\n## 2\nWhen you upgrade:\n| `run --sync` is renamed. | Write `--wait`. |\n## 1\n")
  end)

  it("is not excused by any other mention", function()
    for _, changelog in ipairs {
      "",
      "## 2\nWhen you upgrade:\n| `--sync` is faster. |\n| `--other` is removed. |\n",
      "## 2\nWhen you upgrade:\n| `--no--sync` and `--sync-all` are removed. |\n",
      "## 2\nWhen you upgrade:\n## 1\nNew: `--sync` is removed.\n",
    } do
      assert.same({ "options run: --sync" }, dropped(changelog), changelog)
    end
  end)
end)
