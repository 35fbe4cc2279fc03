--- Compares `op.merged` with the machine code that ptxas makes of plain shared-memory loads and stores.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local merges = {}

-- With no device, the prediction is read out of the spliced text.
local SCRIPT = [[
  local mark = nt.reg "u64"
  nt.probe("ld.shared st.shared", function(op)
    if not op.opcode:find "cluster" then mark = 7e15 + op.bytes * 100 + (op.merged or op.bytes) end
  end)]]

local WIDTHS = { U8 = 1, S8 = 1, U16 = 2, S16 = 2, ["64"] = 8, ["128"] = 16 }

---@param widths integer[]
---@return string Such as "16 of 4 B, 4 of 16 B".
local function spell(widths)
  local counts, words = {}, {}
  for _, width in ipairs(widths) do
    counts[width] = (counts[width] or 0) + 1
  end
  for _, width in ipairs { 1, 2, 4, 8, 16 } do
    words[#words + 1] = counts[width] and ("%d of %d B"):format(counts[width], width) or nil
  end
  return table.concat(words, ", ")
end

--- The width of each LDS and STS, by function. Loops are not unrolled further, so that counts can be compared.
---@param ptx string
---@return table<string, integer[]>
local function disassemble(ptx)
  local assembly = cuda.assemble((ptx:gsub("%.address_size 64", '%0\n.pragma "nounroll";', 1)))
  assert(assembly.ok, assembly.log)
  local functions, widths = {}, {}
  for line in shell.check({ cuda.nvdisasm(), "-c", assembly.cubin }):gmatch "[^\n]+" do
    local name, modifiers =
      line:match "^%.text%.(.*):", line:match " LDS%f[. ]([.%w]*) " or line:match " STS%f[. ]([.%w]*) "
    if name then
      widths = {}
      functions[name] = widths
    elseif modifiers and not line:find "@!PT" then
      table.insert(widths, WIDTHS[modifiers:match "[^.]*$"] or 4)
    end
  end
  return functions
end

--- For each kernel of a PTX file that has such accesses, their widths as written, as modelled and as assembled.
---@param file string
---@return { name: string, written: string, modelled: string, assembled: string }[]
function merges.compare(file)
  local ptx, kernels = shell.read(file), {}
  if not ptx:find "[ls][dt]%.[%w.]-shared" then return kernels end
  local functions, _, spliced = disassemble(ptx), neutrino.command { "splice", neutrino.script(SCRIPT), file }
  for name, body in spliced:gmatch "%.entry ([%w_$]+)(.-)\n}\n" do
    local written, modelled = {}, {}
    for digits in body:gmatch "%.b64 %%nt_d%d+, 0x(0018de76%x+)" do
      local mark = tonumber(digits, 16) - 7e15
      written[#written + 1], modelled[#written + 1] = math.floor(mark / 100), mark % 100
    end
    if #written > 0 then
      table.insert(
        kernels,
        { name = name, written = spell(written), modelled = spell(modelled), assembled = spell(functions[name]) }
      )
    end
  end
  return kernels
end

return merges
