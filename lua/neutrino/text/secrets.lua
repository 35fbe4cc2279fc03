--- Masks the secrets in a command line, before it is saved. A secret is known by the name that it is given under, by
--- its place in a URL, or by the prefix that its issuer puts on it.
local secrets = {}

local MASK = "***"

---@param words string
---@return table<string, true>
local function set_of(words)
  local set = {}
  for word in words:gmatch "%S+" do
    set[word] = true
  end
  return set
end

--- A name is a secret's if it ends so, even within a word, as PGPASSWORD does. Any value of these is masked.
local ENDINGS = "password passwd passphrase passcode secret apikey accesskey secretkey privatekey authkey credential "
  .. "credentials creds authorization"
--- Or if this is its last word. These have everyday uses too, so a small number or a boolean is left.
local LAST_WORDS = set_of "token key pass pwd pw auth bearer cookie jwt pat sig signature sas"
--- Unless this word comes before, as in --eos-token and --sort-key.
local HARMLESS = set_of(
  "no eos bos eot pad unk sep cls mask stop start end special first last next max min num per image "
    .. "sort cache group primary partition column text label input output prompt metric data public "
    .. "forward backward single multi render"
)
--- These say nothing of what a name stands for, as in SECRET_KEY_BASE.
local FILLERS = set_of "value string base"
--- These headers' values have several words.
local PHRASES = set_of "authorization proxy-authorization cookie"
local PREFIXES = { "hf_", "sk%-", "gh[pousr]_", "github_pat_", "glpat%-", "xox[abpr]%-", "nvapi%-", "eyJ" }
local SHORTEST_ISSUED, SHORTEST_REPEATED = 24, 8

---@param name string Such as --api-key, HF_TOKEN or auth.clientSecret.
---@return "surely"|"probably"|nil
local function names_a_secret(name)
  local words = {}
  for word in name:gsub("(%l)(%u)", "%1 %2"):lower():gmatch "%a+" do
    if not FILLERS[word] then table.insert(words, word) end
  end
  local last = words[#words]
  if not last or words[1] == "no" or name == "PWD" then return nil end
  local joined = table.concat(words)
  for ending in ENDINGS:gmatch "%S+" do
    if joined:sub(-#ending) == ending then return "surely" end
  end
  local before = words[#words - 1] or last:match "^(.+)token$"
  if (LAST_WORDS[last] or last:find "token$") and not HARMLESS[before] then return "probably" end
end

---@param name string
---@param value string
---@return boolean
local function is_secret(name, value)
  local verdict = value ~= "" and names_a_secret(name)
  local is_trivial = value:find "^%d%d?%d?$" or value:lower() == "true" or value:lower() == "false"
  return verdict == "surely" or verdict == "probably" and not is_trivial
end

---@param word string
---@return boolean
local function is_option(word) return word:find "^%-%-" ~= nil or word:find "^%-%a$" ~= nil end

--- Where the shell's word that starts at `from` ends. A quote may be escaped, as it is inside another.
---@param text string
---@param from integer
---@return integer following
local function word_end(text, from)
  local at = from
  if text:find("^%*%*%*[,})]", at) then return at + #MASK end
  while text:find("^[^%s;&|]", at) do
    local quote = text:match("^\\?['\"]", at)
    local closing = quote and text:find(quote, at + #quote, true)
    while closing and quote == '"' and text:sub(closing - 1, closing - 1) == "\\" do
      closing = text:find(quote, closing + 1, true)
    end
    if closing then
      at = closing + #quote
      if text:find("^[,})]", at) then break end
    else
      at = at + (text:find("^\\.", at) and 2 or 1)
    end
  end
  return at
end

--- Where the value of a name in a longer text is, if it has one.
---@param text string
---@param start integer Of the name.
---@param after integer
---@return integer? from, integer? following
local function value_of(text, start, after)
  local name = text:sub(start, after - 1)
  local from = text:match("^\\?['\"]?%s*[=:]%s*()", after)
  if not from and name:find "^%-" then
    from = text:match("^\\?['\"]?,?%s+()", after)
    from = from and (text:match("^\\\n%s*()", from) or from)
    if from and is_option(text:match("^['\"]?(%S*)", from)) then return nil end
  end
  -- After a slash it is a host's name or a file's.
  if not from or text:find("^://", after) or text:find("^[/@]", start - 1) and text:find("^:", after) then
    return nil
  end
  local opening = start > 1 and not text:find("^\\?['\"]", after) and text:match("^['\"]", start - 1)
  local closing = opening and text:find(opening, from, true)
  if closing then return from, closing end
  if PHRASES[name:lower()] and not text:find("^\\?['\"]", from) then return from, text:match("^[^\n]*()", from) end
  return from, word_end(text, from)
end

---@param text string
---@return string
local function mask_named(text)
  local pieces, kept = {}, 1
  for start, name in text:gmatch "()([%w_.-]+)" do
    ---@cast start -string, +integer
    if start >= kept and names_a_secret(name) then
      local from, following = value_of(text, start, start + #name)
      if from and following and is_secret(name, text:sub(from, following - 1)) then
        table.insert(pieces, text:sub(kept, from - 1) .. MASK)
        kept = following
      end
    end
  end
  return table.concat(pieces) .. text:sub(kept)
end

---@param scheme string
---@param rest string
---@return string
local function mask_url(scheme, rest)
  local login, host = rest:match "^([^/]*)(@.*)$"
  -- People leave the slashes in a password unescaped.
  if not login and not rest:find "^[^/]*:%d+/" then
    login, host = rest:match "^([^/:]*:[^@]*)(@.*)$"
  end
  local user, password = (login or ""):match "^([^:]*):(.*)$"
  if user and password ~= "" and password ~= "x-oauth-basic" then
    rest = user .. ":" .. MASK .. host
  elseif user or login and scheme:lower():find "https?://$" then
    rest = MASK .. host
  end
  return scheme .. rest:gsub("%f[%w](%w+://)(.+)", mask_url)
end

--- A word, which may be a whole command for a shell.
---@param text string
---@return string
local function mask_text(text)
  text = mask_named((text:gsub("%f[%w](%w+://)(%S+)", mask_url)))
  text = text:gsub("(%f[%w]Bearer +)[%w._~+/=-]+", "%1" .. MASK)
  for _, option in ipairs { "%-u", "%-%-user" } do
    text = text:gsub("(%f[%w-]" .. option .. "[ =]['\"]?%a[%w._@-]*:)[^%s'\"]+", "%1" .. MASK)
  end
  for _, prefix in ipairs(PREFIXES) do
    text = text:gsub("%f[%w_-]" .. prefix .. "[%w_.-]+", function(found)
      local is_random = #found:match "^[^.]*" >= SHORTEST_ISSUED and found:find "%u" and found:find(("%w"):rep(16))
      return is_random and MASK or nil
    end)
  end
  return text
end

---@param word string
---@param previous string
---@return string
local function mask_word(word, previous)
  if previous:find "^%-[%w_.-]+$" and not is_option(word) and is_secret(previous, word) then return MASK end
  if previous == "-u" or previous == "--user" then return mask_text(previous .. " " .. word):sub(#previous + 2) end
  -- Outside a shell's command, a value has no quotes to mark its end.
  local name, separator, value = word:match "^(%+*[%w_.-]+)([=:] ?)(.*)$"
  if not name or previous:find "^%-%a*c$" and word:find "%s" or value:find "^//" then return mask_text(word) end
  if is_secret(name, value) then return name .. separator .. MASK end
  local inner, assigned = value:match "^([%w_.-]+)=(.*)$"
  if inner and is_secret(inner, assigned) then return name .. separator .. inner .. "=" .. MASK end
  return mask_text(word)
end

--- What each mask of a word stands for.
---@param word string
---@param masked string
---@return string[]
local function hidden_in(word, masked)
  local hidden, at = {}, nil
  for plain, following in (masked .. MASK):gmatch "(.-)%*%*%*()" do
    local is_last = following > #masked + #MASK
    local start = not at and 1 or is_last and #word - #plain + 1 or word:find(plain, at, true)
    if not start then break end
    if at then table.insert(hidden, word:sub(at, start - 1)) end
    at = start + #plain
  end
  return hidden
end

--- Masks the command's secrets wherever another text repeats them, as a kernel's source may. Short ones are left,
--- since they could be any word.
---@param text string
---@param words string[] A command, before masking.
---@return string
function secrets.mask_repeats(text, words)
  for index, masked in ipairs(secrets.mask(words)) do
    for _, secret in ipairs(masked ~= words[index] and hidden_in(words[index], masked) or {}) do
      if #secret >= SHORTEST_REPEATED then text = text:gsub(secret:gsub("%p", "%%%0"), MASK) end
    end
  end
  return text
end

--- Masking twice changes nothing more.
---@param words string[] A command, or the values of --set.
---@return string[]
function secrets.mask(words)
  local masked = {}
  for index, word in ipairs(words) do
    masked[index] = mask_word(word, words[index - 1] or "")
  end
  return masked
end

return secrets
