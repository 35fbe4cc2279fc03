--- What `neutrino inspect` found, for people and as JSON.
local json = require "neutrino.sys.json"
local terminal = require "neutrino.text.terminal"

local show = {}

--- With more kernels than this, only the table is shown.
show.MOST_DETAILED = 20

local KERNEL_KEYS = "id name symbol label signature params module target file line registers stack_bytes spill_bytes "
  .. "shared_bytes code_bytes instructions max_threads launches probed can_be_probed unprobed_reason"

---@param count integer
---@param noun string
---@return string
local function counted(count, noun) return ("%s %s%s"):format(terminal.format(count), noun, count == 1 and "" or "s") end

---@param out neutrino.Terminal
---@param kernel nt.InspectedKernel
local function print_details(out, kernel)
  local params = {}
  for index, param in ipairs(kernel.params or {}) do
    params[index] = ("%s at %d"):format(param.type or counted(param.bytes, "byte"), param.offset)
  end
  out:line()
  out:line(out:style(kernel.signature or kernel.name, "bold"))
  for _, fact in ipairs {
    { "label", kernel.label ~= kernel.name and kernel.label },
    { "symbol", kernel.symbol ~= kernel.name and kernel.symbol },
    { "id", kernel.id },
    { "source", kernel.file and kernel.file .. ":" .. kernel.line },
    { "parameters", #params > 0 and table.concat(params, ", ") },
    { "block", kernel.max_threads and "at most " .. counted(kernel.max_threads, "thread") },
  } do
    if fact[2] then out:paragraph(fact[2], { prefix = ("  %-12s"):format(fact[1]), style = "dim" }) end
  end
end

--- Each reason once, with the kernels that share it.
---@param out neutrino.Terminal
---@param kernels nt.InspectedKernel[]
local function print_reasons(out, kernels)
  local groups, by_reason = {}, {}
  for _, kernel in ipairs(kernels) do
    local reason = kernel.unprobed_reason
    if reason and not by_reason[reason] then
      by_reason[reason] = { reason = reason, first = kernel.label or kernel.name, others = -1 }
      groups[#groups + 1] = by_reason[reason]
    end
    if reason then by_reason[reason].others = by_reason[reason].others + 1 end
  end
  if #groups > 0 then out:line() end
  for _, group in ipairs(groups) do
    local others = group.others > 0 and " and " .. counted(group.others, "other") or ""
    out:paragraph(("%s%s: %s"):format(group.first, others, group.reason), { prefix = "not probed: ", style = "yellow" })
  end
end

---@param found nt.Found
---@return string
local function headline(found)
  local targets, seen, probeable = {}, {}, 0
  for _, module in ipairs(found.modules) do
    for _, target in ipairs(module.targets) do
      if not seen[target] then targets[#targets + 1] = target end
      seen[target] = true
    end
  end
  for _, kernel in ipairs(found.kernels) do
    probeable = probeable + (kernel.can_be_probed and 1 or 0)
  end
  return ("%s: %s in %s%s; %s can be probed"):format(
    found.path,
    counted(#found.kernels, "kernel"),
    counted(#found.modules, "module"),
    #targets > 0 and " for " .. table.concat(targets, ", ") or "",
    terminal.format(probeable)
  )
end

---@param out neutrino.Terminal
---@param found nt.Found
function show.overview(out, found)
  local columns = {
    { title = "Target" },
    { title = "Registers", unit = "count" },
    { title = "Stack", unit = "bytes" },
    { title = "Shared", unit = "bytes" },
    { title = "Code", unit = "bytes", optional = true },
    { title = "PTX instructions", unit = "count", optional = true },
    { title = found.kind == "run" and "Probed" or "Can be probed" },
  }
  local rows = {}
  for index, kernel in ipairs(found.kernels) do
    local probed = kernel.launches and ("%s of %s"):format(kernel.probed, kernel.launches)
    rows[index] = {
      kernel.target,
      kernel.registers,
      kernel.stack_bytes,
      kernel.shared_bytes,
      kernel.code_bytes,
      kernel.instructions,
      probed or kernel.can_be_probed and "yes" or "no",
      kernel.label or kernel.name,
    }
  end
  -- Names come last, as a few of a library's are thousands of characters long.
  columns[#columns + 1] = { title = "Kernel" }
  out:paragraph(headline(found))
  out:line()
  out:table(columns, rows)
  if #found.kernels <= show.MOST_DETAILED then
    for _, kernel in ipairs(found.kernels) do
      print_details(out, kernel)
    end
  end
  print_reasons(out, found.kernels)
  if #found.kernels > show.MOST_DETAILED then out:line "\nChoose fewer with -k to see their signatures." end
end

--- Code keeps its tabs and line ends, and loses what else could steer a terminal.
---@param out neutrino.Terminal
---@param code string
function show.code(out, code)
  if not out.interactive then return out:write(code) end
  for line in code:gmatch "([^\n]*)\n" do
    out:line(out:style(line:gsub("\t", "    "), line:find "^// " and "cyan" or nil))
  end
end

---@param found nt.Found
---@param code_key string? Under which each kernel's code goes.
---@return string
function show.json(found, code_key)
  local kernels, modules = {}, {}
  for index, kernel in ipairs(found.kernels) do
    kernels[index] = json.object(code_key and { [code_key] = kernel.code or json.null } or {}, KERNEL_KEYS)
    for key in KERNEL_KEYS:gmatch "%S+" do
      kernels[index][key] = kernel[key] == nil and json.null or kernel[key]
    end
  end
  for index, module in ipairs(found.modules) do
    modules[index] = json.object(module, "target targets ptx_version ptxas_options")
  end
  local document = { format = 1, kind = found.kind, modules = modules, kernels = kernels, warnings = found.warnings }
  return json.encode(json.object(document, "format kind modules kernels warnings"))
end

return show
