--- Pairs the source lines of two builds, though an edit may have moved them all.
local ffi = require "ffi"

local lines = {}

--- Beyond this many pairs of lines, they are matched by their text alone, without regard to order.
local MOST_PAIRS = 2 ^ 22
local MOST_GUESSES = 2 ^ 12

---@param kernel table
---@return boolean
local function has_text(kernel)
  for _, line in ipairs(kernel.lines) do
    if line.text then return true end
  end
  return false
end

--- What tells a line from others: its text, or failing that its metrics, which most edits leave alone.
---@param kernel table
---@param by_text boolean
---@return string[]
local function marks_of(kernel, by_text)
  local marks = {}
  for index, line in ipairs(kernel.lines) do
    if not by_text then
      local values = {}
      for name, value in pairs(line.metrics) do
        values[#values + 1] = ("%s=%.12g"):format(name, value / math.max(kernel.probed, 1))
      end
      table.sort(values)
      marks[index] = table.concat(values, " ")
    elseif line.text then
      marks[index] = line.text:gsub("%s+", "")
    else
      marks[index] = line.file:match "[^/]*$" .. ":" .. line.line
    end
  end
  return marks
end

--- The longest common subsequence, as the position in `old` of each position in `new` that is part of it.
---@param old string[]
---@param new string[]
---@return table<integer, integer>
local function common(old, new)
  local matched, width = {}, #new + 2
  if #old * #new > MOST_PAIRS then return matched end
  local longest = ffi.new("int32_t[?]", (#old + 2) * width)
  for i = #old, 1, -1 do
    for j = #new, 1, -1 do
      local at = i * width + j
      longest[at] = old[i] == new[j] and longest[at + width + 1] + 1 or math.max(longest[at + width], longest[at + 1])
    end
  end
  local i, j = 1, 1
  while i <= #old and j <= #new do
    if old[i] == new[j] then
      matched[j] = i
      i = i + 1
      j = j + 1
    elseif longest[(i + 1) * width + j] >= longest[i * width + j + 1] then
      i = i + 1
    else
      j = j + 1
    end
  end
  return matched
end

--- The share of their words that two lines have in common.
---@param a string?
---@param b string?
---@return number
local function likeness(a, b)
  local words, shared, total = {}, 0, 0
  for word in (a or ""):gmatch "[%w_]+" do
    words[word] = (words[word] or 0) + 1
    total = total + 1
  end
  for word in (b or ""):gmatch "[%w_]+" do
    total = total + 1
    if (words[word] or 0) > 0 then
      words[word] = words[word] - 1
      shared = shared + 2
    end
  end
  return shared / math.max(total, 1)
end

--- Pairs the lines that lie between the same two unchanged ones: the most alike, or in order if none are alike.
---@param old table[]
---@param new table[]
---@param partner table<table, table> Of each line, on both sides.
local function pair_edited(old, new, partner)
  local guesses = {}
  if #old * #new <= MOST_GUESSES then
    for i = 1, #old do
      for j = 1, #new do
        local score = likeness(old[i].text, new[j].text)
        if score >= 0.5 then table.insert(guesses, { old = old[i], new = new[j], score = score, order = #guesses }) end
      end
    end
  end
  if #guesses == 0 and #old == #new then
    for i = 1, #old do
      guesses[i] = { old = old[i], new = new[i], score = 0, order = i }
    end
  end
  table.sort(guesses, function(a, b) return a.score > b.score or a.score == b.score and a.order < b.order end)
  for _, guess in ipairs(guesses) do
    if not partner[guess.old] and not partner[guess.new] then
      partner[guess.old], partner[guess.new] = guess.new, guess.old
    end
  end
end

---@param all table[]
---@param first integer
---@param last integer
---@param partner table<table, table>
---@return table[]
local function unpaired(all, first, last, partner)
  local found = {}
  for index = first, last do
    if not partner[all[index]] then found[#found + 1] = all[index] end
  end
  return found
end

---@param base table A kernel of a summary, as is `new`.
---@param new table
---@return { base: table?, new: table? }[] pairs Of entries of their `lines`.
function lines.pair(base, new)
  local by_text = has_text(base) and has_text(new)
  local old_marks, new_marks = marks_of(base, by_text), marks_of(new, by_text)
  local anchors, partner, moved = common(old_marks, new_marks), {}, {}
  for j, i in pairs(anchors) do
    partner[base.lines[i]], partner[new.lines[j]] = new.lines[j], base.lines[i]
  end
  for i = #base.lines, 1, -1 do
    moved[old_marks[i]] = moved[old_marks[i]] or {}
    if not partner[base.lines[i]] then table.insert(moved[old_marks[i]], base.lines[i]) end
  end
  for j, line in ipairs(new.lines) do
    local candidates = moved[new_marks[j]] or {}
    if not partner[line] and #candidates > 0 then
      local found = table.remove(candidates)
      partner[found], partner[line] = line, found
    end
  end

  local last_i, last_j = 0, 0
  anchors[#new.lines + 1] = #base.lines + 1
  for j = 1, #new.lines + 1 do
    if anchors[j] then
      local old = unpaired(base.lines, last_i + 1, anchors[j] - 1, partner)
      pair_edited(old, unpaired(new.lines, last_j + 1, j - 1, partner), partner)
      last_i, last_j = anchors[j], j
    end
  end

  local found = {}
  for index, line in ipairs(new.lines) do
    found[index] = { base = partner[line], new = line }
  end
  for _, line in ipairs(unpaired(base.lines, 1, #base.lines, partner)) do
    table.insert(found, { base = line })
  end
  return found
end

---@class nt.LineChange
---@field file string
---@field line integer? In the new build; nil for a line that is gone.
---@field base_line integer? Nil for a new line.
---@field text string?
---@field base number
---@field new number
---@field change number

--- The lines on which a metric changed, those that most explain the kernel's change first.
---@param paired { base: table?, new: table? }[]
---@param metric nt.MetricChange
---@param base_launches number What to divide values by, as is `new_launches`.
---@param new_launches number
---@return nt.LineChange[]
function lines.changes(paired, metric, base_launches, new_launches)
  local changes, order = {}, {}
  for index, pair in ipairs(paired) do
    local before = (pair.base and pair.base.metrics[metric.name] or 0) / base_launches
    local after = (pair.new and pair.new.metrics[metric.name] or 0) / new_launches
    if before ~= after then
      local shown = pair.new or pair.base --[[@as table]]
      local change = { file = shown.file, text = shown.text, base = before, new = after, change = after - before }
      change.line = pair.new and pair.new.line
      change.base_line = pair.base and pair.base.line
      changes[#changes + 1] = change
      order[change] = index
    end
  end
  local sign = metric.change < 0 and -1 or 1
  table.sort(
    changes,
    function(a, b) return sign * a.change > sign * b.change or a.change == b.change and order[a] < order[b] end
  )
  return changes
end

return lines
