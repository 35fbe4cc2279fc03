--- -k and --exclude.
local selection = {}

local SHORTEST_ID = 6

--- By part of a name, symbol or label, by the start of an id, or by a label with its suffix.
---@param text string
---@param kernel { id: string?, name: string, symbol: string }
---@param label string?
---@return boolean
local function matches(text, kernel, label)
  local id = kernel.id or ""
  if #text >= SHORTEST_ID and id:sub(1, #text) == text then return true end
  local stem, suffix = text:match "^(.*)#(%x+)$"
  if stem and id:sub(1, #suffix) == suffix then text = stem end
  for _, name in ipairs { kernel.name, label } do
    if name:find(text, 1, true) then return true end
  end
  -- A mangled symbol spells its parameters too, so only the whole of it, or its beginning, is meant.
  return kernel.symbol:sub(1, #text) == text
end

---@param texts string[]
---@param kernel { id: string?, name: string, symbol: string }
---@param label string?
---@return boolean
local function any_matches(texts, kernel, label)
  for _, text in ipairs(texts) do
    if matches(text, kernel, label) then return true end
  end
  return false
end

---@param setup nt.Setup
---@param kernel { id: string?, name: string, symbol: string }
---@param label string?
---@return boolean
function selection.chooses(setup, kernel, label)
  return (#setup.kernels == 0 or any_matches(setup.kernels, kernel, label))
    and not any_matches(setup.excluded, kernel, label)
end

return selection
