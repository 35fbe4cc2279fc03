-- The journal's reader: on runs longer than its caches, and on damaged ones.
local dkjson = require "dkjson"
local ffi = require "ffi"
local journal = require "spec.support.journal"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local function metrics_of(folder, body)
  local script = neutrino.script(('nt.on("report", function(run) %s end)'):format(body))
  local summary = dkjson.decode((shell.check { neutrino.path, "analyze", script, folder, "--json" }))
  return summary.metrics, summary
end

describe("the reader", function()
  it("finds each launch, and each text, in a run whose index does not fit in memory", function()
    local launches, texts = 70000, 21000
    local folder = journal.run(function(process)
      for i = 1, launches do
        process:kernel("k" .. i % 7, 10 * i, 10 * i + i % 7)
        if i <= texts then process:range(tostring(i), i, i) end
      end
    end)
    assert.same({ launches = launches, texts = texts }, (metrics_of(
      folder,
      [[
      local launches, texts = 0, 0
      for kernel in run:kernels() do
        local step = tonumber(kernel.name:sub(2))
        for launch in run:launches(kernel) do
          local i = 7 * (launch.nth - (step == 0 and 0 or 1)) + step
          if launch.start_ns == 10 * i and launch.end_ns == 10 * i + step then launches = launches + 1 end
        end
      end
      for range in run:ranges() do
        if range.name == tostring(range.start_ns) then texts = texts + 1 end
      end
      run:metric("launches", launches)
      run:metric("texts", texts)]]
    )))
  end)

  it("knows what was allocated at each launch, in whatever order launches are visited", function()
    -- Launch i sees the allocations of launches i - 4 to i. That of launch j is j bytes long, in place j % 5.
    local function fill(process)
      for i = 1, 600 do
        process:release(4096 * (1 + i % 5))
        process:allocate(4096 * (1 + i % 5), i)
        process:kernel("k" .. i % 11, i, i)
      end
    end
    assert.same({ right = 2 * 600 * 5, freed = 2 * 595 }, (metrics_of(
      journal.run(fill, fill),
      [[
      local right, freed = 0, 0
      for kernel in run:kernels() do
        for launch in run:launches(kernel) do
          for j = launch.start_ns - 4, launch.start_ns do
            local base = 4096 * (1 + j % 5)
            local found = launch:allocation(base)
            if j < 1 and not found or found.bytes == j and not launch:allocation(base + j) then right = right + 1 end
          end
        end
      end
      for allocation in run:allocations() do freed = freed + (allocation.end_ns and 1 or 0) end
      run:metric("right", right)
      run:metric("freed", freed)]]
    )))
  end)

  it("reads more processes than it keeps open", function()
    local fills = {}
    for index = 1, 12 do
      fills[index] = journal.everything
    end
    local body = 'local n = 0; for copy in run:copies() do n = n + copy.bytes end; run:metric("bytes", n)'
    local metrics, summary = metrics_of(journal.run(unpack(fills)), body)
    assert.same({ 12 * (4096 + 64 + 2000), 12 * 490 }, { metrics.bytes, summary.kernels[1].time_ns })
  end)

  it("takes a float argument that is any NaN for a NaN", function()
    local params = ffi.new("struct frame_param[2]", { { 0, 4, ffi.C.PARAM_FLOAT }, { 8, 8, ffi.C.PARAM_FLOAT } })
    local where =
      { params = ffi.string(params, ffi.sizeof(params)), arguments = "\255\255\255\127" .. ("\255"):rep(12) }
    local folder = journal.run(function(process) process:kernel("k", 0, 1, where) end)
    assert.same({ nans = 2 }, (metrics_of(
      folder,
      [[
      local nans = 0
      for _, value in ipairs(run:launches()().args) do
        if type(value) == "number" and type(-value) == "number" and value ~= value then nans = nans + 1 end
      end
      run:metric("nans", nans)]]
    )))
  end)

  it("ends with a report or a message, whatever is done to a journal", function()
    local probed = kernels.probe({ "gmem_bytes", "coalescing" }, kernels.write "ld.global.u32 %r2, [%pa]; ret;").folder
    local commands = {
      { "analyze" },
      { "export", "--format", "nsys" },
      { "export", "--format", "perfetto" },
      { "export", "--format", "csv" },
    }
    local folders, output = { probed, journal.run(journal.everything) }, shell.scratch "output"
    shell.check { neutrino.path, "analyze", folders[2] }
    for seed = 1, 2 * tonumber(os.getenv "NEUTRINO_SPEC_SEEDS" or 12) do
      math.randomseed(seed)
      local folder = folders[seed % 2 + 1]
      local path = shell.glob(folder .. "/raw/*." .. (math.random(2) == 1 and "launches" or "results"))[1]
      local whole = shell.read(path)
      local damaged = whole
      for _ = 1, math.random(6) do
        local at = math.random(math.min(#whole, 1500))
        damaged = damaged:sub(1, at - 1) .. string.char(({ 0, 1, 127, 255 })[math.random(4)]) .. damaged:sub(at + 1)
      end
      shell.write(path, seed % 5 == 0 and damaged:sub(1, math.random(#damaged)) or damaged)
      if folder == probed then neutrino.forge_checksums(folder) end
      local command = commands[math.floor(seed / 2) % 4 + 1]
      local status, _, stderr = neutrino.command { command[1], folder, "-o", output .. "/" .. seed, unpack(command, 2) }
      assert.is_true(status == 0 or status == 2, ("seed %d: status %d\n%s"):format(seed, status, stderr))
      assert.not_matches("neutrino/[%w/_]*%.lua:%d+:", stderr)
      shell.write(path, whole)
    end
  end)
end)
