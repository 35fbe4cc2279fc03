--- A comparison as JUnit XML: a test for each limit on each kernel, and for each thing that stood in a limit's way.
local gate = require "neutrino.diff.gate"
local words = require "neutrino.diff.words"
local xml = require("neutrino.text.escape").xml

---@param verdict nt.Verdict
---@return string
local function test_case(verdict)
  local blame, details = words.blame(verdict), { xml(words.verdict(verdict)) }
  for index, blamed in ipairs(blame) do
    local source = blamed.line.text and "  " .. blamed.line.text or ""
    details[index + 1] = xml(("at %s: %s%s"):format(blamed.place, blamed.change, source))
  end
  local first = not verdict.passed and blame[1] and blame[1].line
  local place = first and first.line and (' file="%s" line="%d"'):format(xml(first.file), first.line) or ""
  local body = table.concat(details, "\n")
  return ('    <testcase classname="%s" name="%s" time="0"%s>\n      %s\n    </testcase>\n'):format(
    xml(verdict.kernel or "run"),
    xml(verdict.name),
    place,
    verdict.passed and ("<system-out>%s</system-out>"):format(body)
      or ('<failure type="%s" message="%s">%s</failure>'):format(verdict.kind, xml(verdict.message), body)
  )
end

---@param comparison nt.Comparison
---@return string
return function(comparison)
  local counts = ('tests="%d" failures="%d" errors="0" time="0"'):format(
    #comparison.verdicts,
    #gate.failures(comparison)
  )
  local parts = {
    '<?xml version="1.0" encoding="UTF-8"?>\n',
    ('<testsuites name="neutrino" %s>\n  <testsuite name="neutrino diff" %s skipped="0">\n'):format(counts, counts),
  }
  for _, verdict in ipairs(comparison.verdicts) do
    parts[#parts + 1] = test_case(verdict)
  end
  return table.concat(parts) .. "  </testsuite>\n</testsuites>\n"
end
