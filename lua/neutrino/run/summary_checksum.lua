--- A summary's checksum. It is of the values and their places, and not of the text, because users commit summaries and
--- their tools change the spacing, the line ends and the order of keys.
local core = require "neutrino.sys.core"

local checksum = {}

---@param value any
---@return string digest, integer count Of the numbers, strings and booleans in it.
local function digest(value)
  if type(value) == "number" then return ("%.17g"):format(value == 0 and 0 or value), 1 end
  if type(value) ~= "table" then return tostring(value), 1 end
  local sum, count = 0ULL, 0
  for key, held in pairs(value) do
    local text, values = digest(held)
    text = key .. "\0" .. text
    if values > 0 then sum = sum + core.call.hash_bytes(text, #text) end
    -- A plain list counts once, so that one whose comma has become a point does not pass for trimmed.
    if type(key) == "string" or key == 1 or type(held) == "table" then count = count + values end
  end
  return bit.tohex(sum, 16), count
end

--- "COUNT:HASH", of all but the `checksum` key.
---@param document table As it is decoded.
---@return string
function checksum.of(document)
  local stored = document.checksum
  document.checksum = nil
  local sum, count = digest(document)
  document.checksum = stored
  return ("%d:%s"):format(count, sum)
end

--- Raises if a value has changed. A summary with no checksum passes, and so does a baseline that has been trimmed.
---@param document table
---@param path string
---@param is_in_run boolean
function checksum.verify(document, path, is_in_run)
  if document.checksum == nil then return end
  local stored, found = tostring(document.checksum), checksum.of(document)
  local is_trimmed = tonumber(found:match "^%d+") < (tonumber(stored:match "^%d+") or 0)
  if found == stored or is_trimmed and not is_in_run then return end
  local cure = is_in_run and "'neutrino analyze' makes it again" or 'if you changed it, delete its "checksum" key'
  error(("%s is damaged: it does not match its checksum; %s"):format(path, cure), 0)
end

return checksum
