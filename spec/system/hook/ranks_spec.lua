local ranks = require "spec.programs.hook.ranks"
local shell = require "spec.support.shell"

--- A launcher that puts `prefix`, in which $rank is each rank in turn, before four copies of its command.
local function launcher(prefix)
  return { "sh", "-c", "for rank in 0 1 2 3; do " .. prefix .. ' "$@" & done; wait', "sh" }
end

describe("the ranks of Open MPI", function()
  local MPIRUN = { "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4 }
  if not select(2, shell.run { "mpirun", "--version" }):find "Open MPI" then
    pending "needs Open MPI"
    return
  end

  it("make one run under `neutrino run -- mpirun`", function() assert.same(ranks.four(), ranks.inside(MPIRUN)) end)

  it("make one run under `mpirun neutrino run`, which a second job replaces only with --force", function()
    local folder = shell.scratch "ranks"
    for _, words in ipairs { {}, { "--force" } } do
      local launches, status, stderr = ranks.outside(MPIRUN, folder, words)
      assert.same({ ranks.four(), 0 }, { launches, status }, stderr)
    end
    local _, status, stderr = ranks.outside(MPIRUN, folder)
    assert.equal(2, status)
    assert.matches("holds an earlier run", stderr)
  end)

  it("are reported before the launcher learns that one has failed", function()
    local launches, status = ranks.outside(MPIRUN, shell.scratch "ranks", {}, { FAILING_RANK = 1 })
    assert.same({ ranks.four(), 3 }, { launches, status })
  end)
end)

describe("ranks that are known by their variables", function()
  -- Within a Slurm job, the others' ranks also inherit the variables of the task that started them.
  local IN_A_JOB = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 "
  for _, kind in ipairs {
    { "MPICH", IN_A_JOB .. "PMI_RANK=$rank PMI_SIZE=4" },
    { "Slurm", "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=4" },
    { "torchrun", IN_A_JOB .. "RANK=$rank WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none MASTER_PORT=29500" },
  } do
    it("make one run under " .. kind[1] .. ", in both forms", function()
      assert.same(ranks.four(), ranks.inside(launcher(kind[2])))
      assert.same(ranks.four(), (ranks.outside(launcher(kind[2]), shell.scratch "ranks")))
    end)
  end

  it("replace an earlier job whose variables were the same", function()
    local folder, same = shell.scratch "ranks", launcher "RANK=$rank WORLD_SIZE=4"
    assert.same(ranks.four(), (ranks.outside(same, folder)))
    assert.same(ranks.four(), (ranks.outside(same, folder, { "--force" })))
  end)

  local function only(rank) return { "env", "RANK=" .. rank, "WORLD_SIZE=4" } end

  it("do not join a job that was over before they were launched", function()
    local folder = shell.scratch "ranks"
    ranks.outside(only(0), folder)
    assert.matches("holds an earlier run", (select(3, ranks.outside(only(1), folder))))
    assert.same({ ranks.four()[2] }, (ranks.outside(only(1), folder, { "--force" })))
  end)

  it("join their job however late they come, even under --force", function()
    local folder = shell.scratch "ranks"
    local late =
      [[RANK=$rank WORLD_SIZE=2 sh -c 'until [ $RANK = 0 -o -e "$0"/summary.json ]; do sleep 0.1; done; "$@"' ]]
    local two = { "sh", "-c", "for rank in 1 0; do " .. late .. shell.quote { folder } .. ' "$@" & done; wait', "sh" }
    local four = ranks.four()
    assert.same({ four[1], four[1], four[2] }, (ranks.outside(two, folder, { "--force" })))
  end)

  it("do not join a run that has replaced their job's", function()
    local folder = shell.scratch "ranks"
    local function task(rank) return { "env", "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=" .. rank } end
    ranks.outside(task(0), folder)
    ranks.outside({ "env", "RANK=3" }, folder, { "--force" })
    assert.same({ ranks.four()[2] }, (ranks.outside(task(1), folder, { "--force" })))
  end)

  it(
    "need not all be probed",
    function()
      assert.same({ ranks.four()[3] }, (ranks.outside({ "env", "RANK=2", "WORLD_SIZE=4" }, shell.scratch "ranks")))
    end
  )
end)

describe("ranks on two hosts, whose process ids are the same,", function()
  local ON_A_HOST = "RANK=$rank WORLD_SIZE=4 unshare --map-root-user --uts --pid --fork --mount-proc "
    .. [[sh -c 'hostname node$(($RANK % 2)).example && "$@"' sh]]
  if shell.run { "sh", "-c", "rank=0; " .. ON_A_HOST .. " true" } ~= 0 then
    pending "needs namespaces"
    return
  end

  it("make one run, in both forms", function()
    local expected = ranks.four { "node0.example", "node1.example" }
    assert.same(expected, ranks.inside(launcher(ON_A_HOST)))
    assert.same(expected, (ranks.outside(launcher(ON_A_HOST), shell.scratch "ranks")))
  end)
end)
