--- Commands, files and scratch folders for specs and benchmarks, which run from the repository's root.
local ffi = require "ffi"

ffi.cdef [[
  int shell_getpid(void) __asm__("getpid");
  int shell_access(const char *, int) __asm__("access");
]]

local shell = {}

--- One word, or a list of words, as `sh` would need it written.
---@param words string|number|(string|number)[]
---@return string
function shell.quote(words)
  if type(words) ~= "table" then return "'" .. tostring(words):gsub("'", [['\'']]) .. "'" end
  local quoted = {}
  for i, word in ipairs(words) do
    quoted[i] = shell.quote(word)
  end
  return table.concat(quoted, " ")
end

local function capture(command)
  local pipe = assert(io.popen(command))
  local output = pipe:read "*a"
  pipe:close()
  return (output:gsub("\n$", ""))
end

--- Absolute paths. `make` sets NEUTRINO_BUILD, which differs under SANITIZE.
shell.root = capture "pwd -P"
shell.build = os.getenv "NEUTRINO_BUILD" or shell.root .. "/build"
shell.neutrino = shell.build .. "/bin/neutrino"
--- Whether this build has sanitizers.
shell.sanitized = shell.build:find "/sanitize%-[^/]+$" ~= nil
--- A LuaJIT that can open this build's libraries.
shell.luajit = shell.sanitized and shell.build .. "/spec/luajit" or "luajit"

---@param path string
---@return boolean
function shell.exists(path) return ffi.C.shell_access(path, 0) == 0 end

---@param path string
---@return string
function shell.read(path)
  local file = assert(io.open(path, "rb"))
  local content = assert(file:read "*a")
  file:close()
  return content
end

--- Makes a folder and its parents.
---@param path string
---@return string path
function shell.mkdir(path)
  if not shell.exists(path) then os.execute("mkdir -p " .. shell.quote(path)) end
  assert(shell.exists(path), "cannot create " .. path)
  return path
end

--- Writes a file, and makes its folder if need be.
---@param path string
---@param content string
---@return string path
function shell.write(path, content)
  shell.mkdir(path:match "^(.+)/" or ".")
  local file = assert(io.open(path, "wb"))
  assert(file:write(content))
  assert(file:close())
  return path
end

--- A new empty folder under build/scratch. It stays for inspection until the next `make test`.
---@param name? string the start of its name
---@return string
function shell.scratch(name)
  local template = ("%s/%s.XXXXXX"):format(shell.mkdir(shell.build .. "/scratch"), name or "spec")
  local path = capture("mktemp -d " .. shell.quote(template))
  assert(path ~= "", "cannot create " .. template)
  return path
end

--- The words of `env` that apply `variables`. `false` unsets one.
local function environment(variables)
  local words = { "env" }
  for name, value in pairs(variables) do
    if value then
      words[#words + 1] = name .. "=" .. tostring(value)
    else
      table.insert(words, 2, "--unset=" .. name)
    end
  end
  return shell.quote(words)
end

---@class shell.Options
---@field env? table<string, string|number|false> added to the environment; `false` unsets
---@field cwd? string
---@field stdin? string the input's text; none by default
---@field timeout? number seconds, 120 by default
---@field segfaults? boolean on purpose, so that a sanitizer must leave the signal alone

--- Runs a command to its end.
---@param argv (string|number)[]
---@param options? shell.Options
---@return integer status 128 + the signal if killed, 124 on timeout
---@return string stdout
---@return string stderr
function shell.run(argv, options)
  options = options or {}
  local stem = ("%s/run.%d"):format(shell.mkdir(shell.build .. "/scratch"), ffi.C.shell_getpid())
  local input = options.stdin and shell.write(stem .. ".in", options.stdin) or "/dev/null"
  local env = environment(options.env or {})
  if options.segfaults then
    env = env .. ' "ASAN_OPTIONS=$ASAN_OPTIONS:handle_segv=0" "TSAN_OPTIONS=$TSAN_OPTIONS:handle_segv=0"'
  end
  -- The outer shell's own stderr is dropped, as it would announce a signal there.
  local script = ("exec 2>/dev/null; (exec <%s >%s 2>%s; cd %s && exec timeout -k 5 %s %s %s); echo $?"):format(
    shell.quote(input),
    shell.quote(stem .. ".out"),
    shell.quote(stem .. ".err"),
    shell.quote(options.cwd or "."),
    options.timeout or 120,
    env,
    shell.quote(argv)
  )
  local status = assert(tonumber(capture(script)))
  local stdout, stderr = shell.read(stem .. ".out"), shell.read(stem .. ".err")
  for _, suffix in ipairs { ".in", ".out", ".err" } do
    os.remove(stem .. suffix)
  end
  return status, stdout, stderr
end

--- Runs a command that must succeed, and raises with all it printed if it does not.
---@param argv (string|number)[]
---@param options? shell.Options
---@return string stdout
---@return string stderr
function shell.check(argv, options)
  local status, stdout, stderr = shell.run(argv, options)
  if status ~= 0 then error(("%s: status %d\n%s%s"):format(table.concat(argv, " "), status, stdout, stderr), 2) end
  return stdout, stderr
end

--- The paths that match a pattern such as "spec/corpus/*.ptx", sorted. Only the last part may have wildcards.
---@param pattern string
---@return string[]
function shell.glob(pattern)
  local folder, name = pattern:match "^(.+)/([^/]+)$"
  local _, found = shell.run { "find", "-H", folder or ".", "-mindepth", 1, "-maxdepth", 1, "-name", name or pattern }
  local paths = {}
  for path in found:gmatch "[^\n]+" do
    paths[#paths + 1] = path
  end
  table.sort(paths)
  return paths
end

return shell
