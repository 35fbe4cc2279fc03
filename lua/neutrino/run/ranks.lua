--- `mpirun -n 4 neutrino run -o DIR -- ./app`: several `neutrino` processes, perhaps on several hosts, make one run.
--- The first to come prepares the folder, and the last to end reports. They need only the folder, in which making a
--- directory decides each race. None depends on another's coming, since a user may probe only some ranks.
---
--- Each run in the folder has a directory raw/ranks/N, which holds `job` once the folder is ready, RANK.started,
--- RANK.ended with an exit status and a time, and COUNT.report for a report over that many ranks.
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local libc = require "neutrino.sys.libc"

---@class nt.Rank
---@field number integer
---@field size integer
---@field job string What the launcher calls this launch, as far as it tells.
---@field variable string The one that holds its number.
---@field job_is_unique boolean No other launch has that name.
---@field place string The run's directory under raw/ranks.
---@field claim string? Of the report that this rank makes.
local Rank = {}
Rank.__index = Rank

--- A rank, the number of ranks, and what else is equal throughout a job: torchrun, Open MPI, MPICH and srun.
local LAUNCHERS = {
  { "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "MASTER_PORT" },
  { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", unique = "PMIX_NAMESPACE" },
  { "PMI_RANK", "PMI_SIZE", "SLURM_JOB_ID" },
  { "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID", "SLURM_STEP_ID", unique = "SLURM_STEP_ID" },
}

--- In seconds. A shared file system may take a minute to show another host's file.
local WAIT = { preparation = 90, latecomers = 2, after_failure = 5, report = 300 }
local POLLS_PER_SECOND = 50
local CLOCK_REALTIME, CLOCK_BOOTTIME, TICKS_PER_SECOND = 0, 7, 100

---@param clock integer
---@return number
local function seconds_by(clock)
  local now = ffi.new "int64_t[2]"
  libc.clock_gettime(clock, now)
  return tonumber(now[0]) + tonumber(now[1]) * 1e-9
end

---@param seconds number
---@param condition fun(): any
---@return any
local function await(seconds, condition)
  for _ = 1, seconds * POLLS_PER_SECOND do
    if condition() then break end
    libc.usleep(1e6 / POLLS_PER_SECOND)
  end
  return condition()
end

---@param path string
---@param contents string
local function publish(path, contents)
  fs.write(path .. ".new", contents)
  local renamed, problem = os.rename(path .. ".new", path)
  if not renamed then error("cannot write " .. problem, 0) end
end

--- Nil unless a launcher started this process as one of several.
---@return nt.Rank?
function Rank.of_this_process()
  for _, names in ipairs(LAUNCHERS) do
    local number, size, job = tonumber(os.getenv(names[1]) or ""), tonumber(os.getenv(names[2]) or ""), {}
    for index = 2, #names do
      job[index - 1] = names[index] .. "=" .. (os.getenv(names[index]) or "")
    end
    if number and size and size > 1 then
      local rank = { number = number, size = size, job = table.concat(job, "\n"), variable = names[1] }
      rank.job_is_unique = names.unique ~= nil and os.getenv(names.unique) ~= nil
      return setmetatable(rank, Rank)
    end
  end
end

---@param suffix string
---@return string[]
function Rank:files(suffix) return fs.list(self.place, "*." .. suffix) end

--- When the launcher started this rank: the start of the earliest ancestor that has its variable, such as a wrapper.
---@return number? seconds Since 1970.
function Rank:launched_at()
  local pid, ticks, assignment = "self", nil, ("\0%s=%s\0"):format(self.variable, os.getenv(self.variable))
  while true do
    local has_status, status = pcall(fs.read, ("/proc/%s/stat"):format(pid))
    local has_variables, variables = pcall(fs.read, ("/proc/%s/environ"):format(pid))
    if not (has_status and has_variables and ("\0" .. variables):find(assignment, 1, true)) then break end
    pid, ticks = status:match("^.*%) %S+ (%d+)" .. (" %S+"):rep(17) .. " (%d+)")
  end
  return ticks and seconds_by(CLOCK_REALTIME) - seconds_by(CLOCK_BOOTTIME) + ticks / TICKS_PER_SECOND
end

--- Two jobs may have the same variables. This tells a later one from a rank that is slow to come.
---@return boolean
function Rank:was_launched_after_the_end()
  local ended, launched_at = self:files "ended", self:launched_at()
  if self.job_is_unique or #ended == 0 or not self:all_ended() or not launched_at then return false end
  for _, file in ipairs(ended) do
    local ended_at = tonumber((fs.read_if_small(file, 64) or ""):match " (%S+)" or 0) or 0
    -- The last rank waited for latecomers, so half of that is left for the error of clocks.
    if launched_at < ended_at + WAIT.latecomers / 2 then return false end
  end
  return true
end

--- Joins the run in `self.place`, if that is this job's.
---@return boolean
function Rank:enter()
  local ready = self.place .. "/job"
  local is_ready = await(WAIT.preparation, function() return fs.exists(ready) end)
  if not is_ready or fs.read(ready) ~= self.job then return false end
  return fs.make_folder(("%s/%d.started"):format(self.place, self.number))
end

--- Joins this job's run in the folder, or begins it.
---@param path string
---@param refuse fun() Raises, if the folder held a run that may not be replaced when this process came.
---@param prepare fun() Is called by one rank, while the others wait.
function Rank:join(path, refuse, prepare)
  local root, newest = path .. "/raw/ranks/", 0
  while fs.exists(root .. newest + 1) do
    newest = newest + 1
  end
  self.place = root .. newest
  if newest > 0 and not self:was_launched_after_the_end() then
    local has_joined = self:enter()
    if has_joined then return end
  end
  refuse()
  self.place = root .. newest + 1
  if fs.make_folder(self.place) then
    prepare()
    publish(self.place .. "/job", self.job)
  end
  if not self:enter() then
    error(("rank %d cannot join the run in %s; is another job writing there?"):format(self.number, path), 0)
  end
end

---@return boolean
function Rank:all_ended() return #self:files "ended" >= #self:files "started" end

--- A report over fewer ranks must not overwrite one over more.
---@return boolean
function Rank:no_other_is_reporting()
  for _, claim in ipairs(self:files "report") do
    if (not self.claim or claim < self.claim) and not fs.exists(claim .. "/done") then return false end
  end
  return true
end

--- A launcher kills the job when a rank fails, so such a rank stays until there is a report, and makes it if the
--- others do not end.
---@param status integer The program's.
---@return integer? status If this rank is to report, the first of all the ranks' that is not 0.
function Rank:leave(status)
  publish(("%s/%d.ended"):format(self.place, self.number), ("%d %.3f"):format(status, seconds_by(CLOCK_REALTIME)))
  local others_run = false
  await(WAIT.latecomers, function()
    local all_came = #self:files "started" >= self.size
    others_run = others_run or not self:all_ended()
    return others_run or all_came
  end)
  if others_run and status == 0 then return nil end
  await(WAIT.after_failure, function() return not others_run or self:all_ended() end)
  local ended = self:files "ended"
  local claim = ("%s/%09d.report"):format(self.place, #ended)
  local is_first_to_claim = fs.make_folder(claim)
  if is_first_to_claim then self.claim = claim end
  if self.claim or status ~= 0 then await(WAIT.report, function() return self:no_other_is_reporting() end) end
  for _, file in ipairs(ended) do
    if status == 0 then status = tonumber(fs.read(file):match "^%d+") or 0 end
  end
  return self.claim and status
end

function Rank:note_reported() pcall(fs.write, self.claim .. "/done", "") end

return Rank
