--- Made-up sites, on which each probe is compiled before the program starts so that its mistakes show at once.
local samples = {}

local ACCESS_OF_OPCODE = { ld = "load", ldu = "load", st = "store", atom = "atomic", red = "atomic", cp = "load" }

--- The types of an instruction's operands are not known yet, so a site comes in variants, and a body need only
--- compile for one of them.
---@param facts table<string, any>
---@return table<string, any>[]
local function variants(facts)
  local list = {}
  for _, letter in ipairs { "u", "f", "p" } do
    local site = {
      id = 1,
      kind = "instruction",
      guarded = true,
      flops = 0,
      instructions = 1,
      ptx_line = 1,
      position = 1,
      tiled = false,
      predicated = false,
      file = "kernel.cu",
      line = 1,
      inlined = ("kernel.cu\0" .. "1\0"):rep(8),
    }
    site.inputs, site.outputs = letter:rep(32), letter:rep(32)
    for key, fact in pairs(facts) do
      site[key] = fact
    end
    list[#list + 1] = site
  end
  return list
end

---@param space string
---@param access string
---@param opcode string?
---@return table<string, any>
local function memory(space, access, opcode)
  opcode = opcode or ("%s.%s.f32"):format(({ load = "ld", store = "st", atomic = "atom.add" })[access], space)
  local facts = { opcode = opcode, class = "memory", type = "f32", space = space, access = access, bytes = 4 }
  if space == "shared" then
    facts.has_variable, facts.variable = true, "tile"
  end
  return facts
end

local ARITHMETIC = { opcode = "fma.rn.f32", class = "float", type = "f32", flops = 2 }
local BRANCH = { opcode = "bra", class = "branch", conditional = true, guarded = false }

local NAMED = {
  ["kernel:entry"] = { { kind = "entry", guarded = false } },
  ["kernel:exit"] = { { kind = "exit", opcode = "ret", class = "exit" } },
  basic_block = { { kind = "basic_block", guarded = false } },
  ["basic_block:end"] = { { kind = "basic_block", guarded = false } },
  branch = { BRANCH },
  ["branch:conditional"] = { BRANCH },
  barrier = { { opcode = "bar.sync", class = "barrier" } },
  ["barrier:block"] = { { opcode = "bar.sync", class = "barrier" } },
  ["barrier:warp"] = { { opcode = "bar.warp.sync", class = "barrier" } },
  ["barrier:cluster"] = { { opcode = "barrier.cluster.wait", class = "barrier" } },
  ["barrier:mbarrier"] = { { opcode = "mbarrier.arrive.shared.b64", class = "barrier", has_mbarrier = true } },
  call = { { opcode = "call.uni", class = "call" } },
  tensor = {
    { opcode = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", class = "tensor", type = "f32", flops = 128 },
  },
  float = { ARITHMETIC },
  any = { ARITHMETIC, memory("global", "load") },
}

---@param word string
---@return table<string, any>[]
local function facts_for(word)
  if word == "predicated" then return NAMED.any end
  if NAMED[word] then return NAMED[word] end
  if word:match "^line:" then return NAMED.any end
  local space, access = word:match "^(%a+):(%a+)$"
  if space then return { memory(space, access) } end
  local name = word:match "^[^.]*"
  if word:find "mbarrier" then return { { opcode = word, class = "barrier", type = "b64", has_mbarrier = true } } end
  if ACCESS_OF_OPCODE[name] then return { memory("global", ACCESS_OF_OPCODE[name], word) } end
  if name == "bra" or name == "brx" then return { BRANCH } end
  return { { opcode = word, class = "other", type = "b32" } }
end

--- For each kind of site that `sites` names, its variants.
---@param sites string
---@return table<string, any>[][]
function samples.of(sites)
  local kinds = {}
  for word in sites:gmatch "%S+" do
    for _, facts in ipairs(facts_for(word)) do
      kinds[#kinds + 1] = variants(facts)
    end
  end
  return kinds
end

return samples
