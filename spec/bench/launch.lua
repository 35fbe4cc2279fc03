--- What the hook adds to a launch: its own instructions and its driver calls, on the launching thread, by callgrind;
--- and the program's peak memory.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local program = cuda.compile "spec/programs/hook/many.c"
local WARM_UP, COUNTED = 200, 1000

--- Instructions inside cuLaunchKernel but outside the driver, and calls by the driver function's name.
local function profile(words)
  local path = shell.scratch "callgrind" .. "/out"
  local flags =
    "-q --tool=callgrind --zero-before=getppid --separate-threads=yes --compress-strings=no --compress-pos=no"
  local command = { "valgrind", "--callgrind-out-file=" .. path }
  for word in flags:gmatch "%S+" do
    command[#command + 1] = word
  end
  neutrino.check(
    words,
    table.move({ program, WARM_UP + COUNTED, COUNTED }, 1, 3, #command + 1, command),
    { timeout = 600 }
  )
  local instructions, calls = 0, {}
  local object, callee_object, callee, count
  for line in io.lines(path .. "-01") do
    local key, value = line:match "^(%a+)=(.*)"
    if key == "ob" then object = value end
    if key == "cob" then callee_object = value end
    if key == "cfn" then callee = value end
    if key == "calls" then count = tonumber(value:match "%d+") end
    if not key and count then
      local cost, target = tonumber(line:match " (%d+)" or 0), callee_object or object
      if target:find "libneutrino" and not object:find "libneutrino" and callee == "cuLaunchKernel" then
        instructions = instructions + cost
      elseif target:find "libcuda%.so" and object:find "libneutrino" and callee ~= "cuCtxSynchronize" then
        calls[callee] = (calls[callee] or 0) + count
        instructions = instructions - cost
      end
      count, callee_object = nil, nil
    end
  end
  return instructions, calls
end

local function show_cost(title, words)
  local instructions, calls = profile(words)
  local listed = {}
  for name, count in pairs(calls) do
    listed[#listed + 1] = count >= COUNTED / 20 and ("%s %.1f"):format(name, count / COUNTED) or nil
  end
  table.sort(listed)
  print(("%-8s %5.0f instructions; %s"):format(title, instructions / COUNTED, table.concat(listed, ", ")))
end

if shell.run { "valgrind", "--version" } == 0 then
  show_cost("listed", { "--no-timing" })
  show_cost("timed", {})
  show_cost("probed", { "gmem_bytes" })
else
  print "instructions: skipped, as they need valgrind"
end

for _, case in ipairs { { "timed", {} }, { "probed", { "gmem_bytes", "--strict" } } } do
  for _, launches in ipairs { 100000, 1000000 } do
    local outcome = neutrino.check(case[2], { program, launches }, { timeout = 900 })
    local megabytes = tonumber(outcome.stdout) / 1024
    print(("%7d %s launches: the program's peak memory is %.0f MB"):format(launches, case[1], megabytes))
    shell.check { "rm", "-r", outcome.folder }
  end
end
