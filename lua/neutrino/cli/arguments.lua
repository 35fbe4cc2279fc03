--- The command line.
local argparse = require "argparse"
local core = require "neutrino.core"

local arguments = {}

local MULTIPLES = { [""] = 1, k = 2 ^ 10, m = 2 ^ 20, g = 2 ^ 30 }

---@param text string
---@return number?, string?
local function size(text)
  local number, multiple = text:lower():match "^([%d.]+)%s*([kmg]?)i?b?$"
  local bytes = tonumber(number) and math.floor(tonumber(number) * MULTIPLES[multiple])
  if bytes and bytes >= 1 and bytes <= 2 ^ 40 then return bytes end
  return nil, ("expected a size such as 64M or 2G, got '%s'"):format(text)
end

---@param text string
---@return number?, string?
local function seconds(text)
  local number = tonumber(text:match "^([%d.]+)s?$" or "")
  if number and number > 0 and number <= 1e6 then return number end
  return nil, ("expected a number of seconds such as 0.5 or 60, got '%s'"):format(text)
end

---@param text string
---@return integer?, string?
local function sampling(text)
  local number = tonumber(text:match "^%d+$" or "")
  if number and number >= 1 and number < 2 ^ 31 then return number end
  return nil, ("--sample-blocks needs a whole number from 1, got '%s'"):format(text)
end

---@param text string
---@return { first: integer, last: integer? }?, string?
local function launch_range(text)
  local first, dash, last = text:match "^(%d+)(%-?)(%d*)$"
  first, last = tonumber(first), tonumber(dash == "" and first or last)
  if first and first >= 1 and (last or first) >= first then return { first = first, last = last } end
  return nil, ("--launch needs a number from 1 or a range, as in 3, 2-5 or 10-, got '%s'"):format(text)
end

---@param command any
local function add_script_options(command)
  command:option("-k --kernel", "Choose kernels by part of a name or label, or by id."):argname("TEXT"):count "*"
  command:option("--exclude", "Leave such kernels out."):argname("TEXT"):count "*"
  command:option("--set", "Give a script's parameter a value."):argname("[SCRIPT.]NAME=VALUE"):count "*"
end

---@param parser any
local function add_run(parser)
  local run = parser:command("run", "Probe a program; with no script, time its kernels.")
  run:usage "Usage: neutrino run [SCRIPT...] [options] -- COMMAND...\n       neutrino -p SCRIPT [options] COMMAND..."
  run:argument("scripts", "A Lua file, or a bundled probe's name."):argname("SCRIPT"):args "*"
  run:option("-o --output", "The run's folder. Default: neutrino-runs/TIMESTAMP."):argname "DIR"
  run:flag("--force", "Replace an earlier run in that folder.")
  run:option("--device", "auto, gpu, cpu, or such as cpu:sm_90. Default: auto."):argname "DEVICE"
  add_script_options(run)
  run:option("--launch", "Choose each kernel's nth launches, from 1: 3, 2-5 or 10-."):argname("N"):convert(launch_range)
  run:option("--range", "Choose only launches inside this NVTX range, and count --launch there."):argname "NAME"
  run:option("--sample-blocks", "Probe only one block in N. Counts are not scaled."):argname("N"):convert(sampling)
  run:flag("--sync", "Save results at each synchronising call, for programs that crash.")
  run:flag("--strict", "Fail if a chosen launch went unprobed, none was chosen, or records were dropped or lost.")
  run
    :option("--log-size", "The room in each log of a launch. Default: 32M to 512M, by its threads.")
    :argname("SIZE")
    :convert(size)
  run:option("--max-memory", "The most device memory for maps in flight. Default: 2G."):argname("SIZE"):convert(size)
  run
    :option("--max-wait", "How long to wait for earlier launches when none is finishing. Default: 10.")
    :argname("SECONDS")
    :convert(seconds)
  run:flag("-q --quiet", "Print only warnings and errors.")
end

---@return any
local function build()
  local parser = argparse("neutrino", "Probes the kernels of an unmodified CUDA program with Lua scripts.")
  parser:command_target "action"
  parser:flag("--version", "Print the version."):action(function()
    io.stdout:write("neutrino ", core.VERSION, "\n")
    os.exit(0)
  end)
  add_run(parser)

  local splice = parser:command("splice", "Print a file's PTX with probes in it. Needs no device.")
  splice:usage "Usage: neutrino splice [SCRIPT...] FILE [options]"
  splice
    :argument("files", "Scripts, then a PTX file, fatbin, cubin, executable or library.")
    :argname("SCRIPT... FILE")
    :args "+"
  splice:option("-o --output", "Write to this file; to this folder, if there are several modules."):argname "OUT"
  splice
    :option("--arch", "Take the code that such a device would run, as in sm_90. Default: the newest PTX.")
    :argname "SM"
  add_script_options(splice)

  local show = parser:command("show", "Print a run's summary.")
  show:argument("run", "A run's folder, or a summary.json."):argname "RUN"
  show:flag("--json", "Print it as JSON.")

  parser
    :command("doctor", "Check the driver, the devices and the toolkit, and probe one launch.")
    :option("--device", "As for run. Default: auto.")
    :argname "DEVICE"
  parser:command("list", "List the bundled probes."):flag("--json", "Print them as JSON.")
  parser:command("help", "Explain a command or a bundled probe."):argument("topic"):argname("TOPIC"):args "?"
  return parser
end

--- The help of a command, or of `neutrino` itself.
---@param name string?
---@return string?
function arguments.help(name)
  local parser = build()
  for _, command in ipairs(parser._commands) do
    if command._name == name then return command:get_help() end
  end
  return not name and parser:get_help() or nil
end

local FLAGS = {
  ["--force"] = true,
  ["--strict"] = true,
  ["--sync"] = true,
  ["-q"] = true,
  ["--quiet"] = true,
  ["-h"] = true,
  ["--help"] = true,
}

--- `neutrino -p SCRIPT [options] COMMAND...`, as `neutrino run` would spell it.
---@param words string[]
---@return string[]
local function respell(words)
  local own, index = { "run" }, 1
  while words[index] and words[index]:match "^%-." and words[index] ~= "--" do
    local word = words[index]
    local has_next = not FLAGS[word] and (word:match "^%-%-[^=]*$" or #word == 2)
    if word ~= "-p" and word ~= "--probe" then table.insert(own, word) end
    if has_next then table.insert(own, words[index + 1]) end
    index = index + (has_next and 2 or 1)
  end
  if words[index] ~= "--" then table.insert(own, "--") end
  return table.move(words, index, #words, #own + 1, own)
end

--- Raises one line for a wrong call.
---@param words string[]
---@return table
function arguments.parse(words)
  if #words == 0 then error("expected a command, such as 'neutrino run dmat -- ./app'; see 'neutrino help'", 0) end
  if words[1] == "-p" or words[1] == "--probe" then words = respell(words) end
  local own, command = words, nil
  for index, word in ipairs(words[1] == "run" and words or {}) do
    if word == "--" then
      own, command = { unpack(words, 1, index - 1) }, table.move(words, index + 1, #words, 1, {})
      break
    end
  end
  local ok, options = build():pparse(own)
  if not ok then error(options:gsub("\nDid", "; did"), 0) end
  options.command = command
  return options
end

return arguments
