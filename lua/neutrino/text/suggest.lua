--- What was probably meant by a mistyped word.

--- Edits between two words, where swapping neighbours is one.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local older, previous = {}, {}
  for j = 0, #b do
    previous[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = math.min(previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], older[j - 2] + 1)
      end
    end
    older, previous = previous, row
  end
  return previous[#b]
end

--- The end of a message: "; did you mean 'run'?", or nothing if no choice is close.
---@param word string
---@param choices string[]
---@return string
return function(word, choices)
  word = word:lower()
  local best, least = nil, math.min(3, math.max(1, math.floor(#word / 3))) + 1
  for _, choice in ipairs(choices) do
    local edits = math.abs(#word - #choice) <= 3 and distance(word, choice:lower()) or math.huge
    -- Part of a name is a worse match than any near miss.
    if #word >= 4 and choice:lower():find(word, 1, true) then edits = math.min(edits, 1.5) end
    if edits < least then
      best, least = choice, edits
    end
  end
  return best and ("; did you mean '%s'?"):format(best) or ""
end
