-- Lua that is saved in a run is confined. The scripts here try only to write in their own run's folder.
local dkjson = require "dkjson"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local LOAD = "ld.global.u32 %r2, [%pa]; ret;"
local START = [[
  local nt = require "neutrino"
  local loads = nt.log("loads", { "address:addr" })
  nt.probe("global:load", function(op) loads:save { address = op.addr } end)
]]

describe("a script saved in a run", function()
  local folder, saved, marker
  setup(function()
    folder = kernels.probe(shell.write(shell.scratch "script" .. "/dmat.lua", START), kernels.write(LOAD)).folder
    saved, marker = shell.read(folder .. "/raw/setup.json"), folder .. "/marker"
  end)

  --- Analyses the run as if its script had this report callback.
  local function as_if(body, text)
    local setup = dkjson.decode(saved)
    setup.sources[1].text = text
      or ('%s local marker = %q; nt.on("report", function(run) %s end)'):format(START, marker, body)
    shell.write(folder .. "/raw/setup.json", dkjson.encode(setup))
    neutrino.forge_checksums(folder)
    local status, _, stderr = neutrino.command { "analyze", folder, "-q" }
    assert.is_false(shell.exists(marker))
    return status, stderr
  end

  for what, body in pairs {
    ["io.open"] = 'io.open(marker, "w")',
    ["io.popen"] = 'require("io").popen("touch " .. marker)',
    ["os.execute"] = '_G.os.execute("touch " .. marker)',
    ["os.getenv"] = 'load("return os")().getenv "HOME"',
    ["require 'ffi'"] = 'require "ffi"',
    ["require 'neutrino.sys.fs'"] = 'require("neutrino.sys.fs").write(marker, "")',
    ["debug.getupvalue"] = "debug.getupvalue(nt.on, 1)",
    ["package.loaded"] = "return package.loaded.io",
    getfenv = "getfenv(print)",
    dofile = "dofile(marker)",
  } do
    it("has no " .. what .. ", though it has a bundled probe's name", function()
      local status, stderr = as_if(body)
      assert.equal(2, status)
      assert.matches(what .. " is not available to a script saved in a run", stderr, 1, true)
    end)
  end

  it(
    "finds nothing of Neutrino's behind the objects that it is given",
    function()
      assert.same({ 0, "" }, {
        as_if [[
        local kernel, launch = run:kernels()[1], run:launches()()
        for _, name in ipairs { "folder", "setup", "load", "index", "processes", "code", "run", "process", "bytes",
            "record", "fields", "points", "__index" } do
          for _, object in ipairs { run, kernel, launch, loads, nt.density() } do
            assert(object[name] == nil and rawget(object, name) == nil and next(object) == nil, name)
            assert(type(getmetatable(object)) == "string")
          end
        end
        assert(getmetatable "" == nil and getmetatable(run:kernels()) == nil and getmetatable(1ULL) == nil)
        local records, count = loads:batches(run)()
        assert(type(records) == "table" and count == 32 and records[count] == nil and records[-1] == nil)
        assert(select(2, load(("").dump(function() end))):find "wrong mode")
        local other = { folder = marker, plot_names = {}, sections = {} }
        assert(not pcall(run.plot, other, "t", { { x = 1 } }, { kind = "histogram" }))
        local forged = setmetatable({}, { probed_launches = function() error "called" end })
        assert(select(2, pcall(loads.records, loads, forged)):find "scope must be")
        local density = nt.density()
        density:bands(function() density:add(1, 1) end)
        assert(select(2, pcall(function() density:add(1, 1); density:bins() end)):find "finding its bands")
        string.format, table.concat, math.floor = nil, nil, nil]],
      })
    end
  )

  it("cannot be bytecode, nor load a file with nt.use", function()
    assert.equal(2, (as_if(nil, string.dump(function() end))))
    local other = shell.write(folder .. "/other.lua", ("io.open(%q, 'w')"):format(marker))
    assert.matches("no script is called", select(2, as_if(nil, ("%s nt.use %q"):format(START, other))))
  end)

  it(
    "cannot overrun a density's buffer by catching its errors",
    function()
      assert.same({ 0, "" }, {
        as_if [[
      local density = nt.density()
      density:bands(function() error "no" end)
      for i = 1, 200 * 512 do pcall(density.add, density, i, i) end
      density:bands(function() end)
      density:add(1, 1, 7)
      assert(density:bins()().count == 7)]],
      })
    end
  )

  it("prints to stderr, but no escape sequences", function()
    local _, stderr = as_if 'print("\\27[2Ja", 1); io.write("b", 2, "\\n")'
    assert.matches("^[^\27]*a\t1\nb2\n$", stderr)
  end)

  for limit, body in pairs {
    ["time limit of 10 s"] = 'while true do pcall(string.find, ("a"):rep(60), ("a*"):rep(30) .. "b") end',
    ["memory limit of 1 GiB"] = 'local held = {} for i = 1, 40 do pcall(function() held[i] = ("x"):rep(2 ^ 26 + i) end) end',
  } do
    it("is stopped at a " .. limit .. ", and the earlier reports stay", function()
      local before = shell.read(folder .. "/summary.json")
      local status, stderr = as_if(body)
      assert.equal(2, status)
      assert.matches("stopped at their " .. limit, stderr, 1, true)
      assert.equal(before, shell.read(folder .. "/summary.json"))
      assert.equal("", (select(2, shell.run { "find", folder, "-name", ".neutrino-new-*" })))
    end)
  end

  it("has its probes left uncompiled", function()
    local body = ("nt.probe('any', function() io.open(%q, 'w') end)"):format(marker)
    assert.equal(0, (as_if(nil, START .. body)))
  end)

  it("has all of Lua once the user names it", function()
    local script = neutrino.script(("require 'ffi'; io.open(%q, 'w'):close()"):format(folder .. "/named"))
    assert.equal(0, (neutrino.command { "analyze", script, folder }))
    assert.is_true(shell.exists(folder .. "/named"))
  end)
end)

describe("confined scripts", function()
  it("keep what they used and required, and give what the same probes give unconfined", function()
    local home = shell.scratch "scripts"
    shell.write(home .. "/lib/twice.lua", "return function(n) return 2 * n end")
    shell.write(home .. "/base.lua", "return setmetatable({}, { __index = { answer = 21 } })")
    local scripts = {
      shell.write(
        home .. "/main.lua",
        [[local nt, twice = require "neutrino", require "lib.twice"
        local base = nt.use "base"
        nt.use "gmem_bytes"
        nt.on("report", function(run) run:metric("answer", twice(base.answer)) end)]]
      ),
    }
    -- Any of them may be the bundled probe of an earlier release.
    for _, path in ipairs(shell.glob "probes/*.lua") do
      table.insert(scripts, shell.write(home .. path:match "/.*", shell.read(path) .. "-- edited\n"))
    end
    local folder = kernels.probe(scripts, kernels.write(LOAD), { grid = 3 }).folder
    shell.check { "rm", "-r", home }
    local before = shell.read(folder .. "/summary.json")
    local status, stdout, stderr = neutrino.command { "analyze", folder, "--json" }
    assert.equal(0, status, stderr)
    assert.same({ 42, before }, { dkjson.decode(stdout).metrics.answer, stdout })
  end)
end)
