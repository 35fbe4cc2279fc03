--- Pairs the kernels of two builds. Ids change with every edit, so they are no guide.

--- A label's suffix is part of an id.
---@param kernel table
---@return string
local function stem(kernel) return (kernel.label:gsub("#%x%x%x%x%x%x+$", "")) end

---@type (fun(kernel: table): string)[]
local KEYS = {
  function(kernel) return kernel.label end,
  function(kernel) return stem(kernel) .. "\0" .. kernel.name end,
  stem,
  function(kernel) return kernel.name end,
}

--- Pairs by label, then by name. Those that share either are paired in order of first launch.
---@param base table[]
---@param new table[]
---@return { base: table?, new: table? }[] pairs In the new order, and then those that vanished.
return function(base, new)
  local partner, taken = {}, {}
  for _, key_of in ipairs(KEYS) do
    local waiting = {}
    for index = #base, 1, -1 do
      if not taken[base[index]] then
        local key = key_of(base[index])
        waiting[key] = waiting[key] or {}
        table.insert(waiting[key], base[index])
      end
    end
    for _, kernel in ipairs(new) do
      local candidates = waiting[key_of(kernel)] or {}
      if not partner[kernel] and #candidates > 0 then
        local found = table.remove(candidates)
        partner[kernel] = found
        taken[found] = true
      end
    end
  end
  local found = {}
  for index, kernel in ipairs(new) do
    found[index] = { base = partner[kernel], new = kernel }
  end
  for _, kernel in ipairs(base) do
    if not taken[kernel] then table.insert(found, { base = kernel }) end
  end
  return found
end
