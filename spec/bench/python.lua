--- What the Python layer adds to a launch and to start-up, and what a training step takes on the CPU device.
local layer = require "spec.slow.clients.python_layer.layer"
local neutrino = require "spec.support.neutrino"

--- The hook puts the layer on PYTHONPATH, which -E ignores. So both ways get their packages from this line.
local WITH_PATH = "import os, runpy, sys; sys.path += os.environ['PYTHONPATH'].split(':'); "
  .. "sys.pycache_prefix = os.environ['PYTHONPYCACHEPREFIX']; "

local function output(has_layer, code)
  local command = { layer.python, has_layer and "-s" or "-E", "-c", WITH_PATH .. code }
  return neutrino.check({}, command, { env = layer.env(), timeout = 900 }).stdout
end

local function least(has_layer, code, runs)
  local best = math.huge
  for _ = 1, runs do
    best = math.min(best, tonumber(output(has_layer, code)))
  end
  return best
end

local function case(name) return ("sys.argv[1:] = ['%s']; runpy.run_path('spec/bench/python.py')"):format(name) end

local function compare(title, code, runs, scale, unit, target)
  local without, with = least(false, code, runs) * scale, least(true, code, runs) * scale
  local line = "%-34s %7.1f %s without the layer, %7.1f with: %+6.1f (target: %s)"
  print(line:format(title, without, unit, with, with - without, target))
end

local STARTED = "import time; print(time.process_time())"
compare("A Triton launch of three tensors", case "launch", 3, 1e6, "us", 10)
compare("Start-up with no framework", STARTED, 10, 1e3, "ms", 200)
compare("Start-up with PyTorch and Triton", "import torch, triton; torch.cuda.init(); " .. STARTED, 7, 1e3, "ms", 200)

local host, first_host, device, first_device = output(true, case "step"):match "(%S+) (%S+)\n(%S+) (%S+)"
for _, row in ipairs { { "The first", first_host, first_device }, { "The best", host, device } } do
  local line = "%s step of a small GPT: %.0f ms on the host, %.0f ms on the CPU device (target: %.0f)"
  print(line:format(row[1], row[2] * 1e3, row[3] * 1e3, row[2] * 3e3 + 500))
end
