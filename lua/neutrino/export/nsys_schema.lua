--- The tables of a Nsight Systems export, version 3.25, that describe CUDA and NVTX.
local schema = {}

local ON_DEVICE = "start! end! deviceId! contextId! greenContextId streamId! correlationId globalPid "
local ENUM = "id* name:TEXT label:TEXT"
local RUNTIME = "CUPTI_ACTIVITY_KIND_RUNTIME"

local TABLES = {
  { "META_DATA_EXPORT", "name!:TEXT value:TEXT" },
  { "StringIds", "id* value!:TEXT" },
  { "ThreadNames", "nameId! priority globalTid" },
  { "PROCESSES", "globalPid pid name:TEXT" },
  { "TARGET_INFO_SESSION_START_TIME", "utcEpochNs" },
  {
    "TARGET_INFO_GPU",
    [[vmId! id! name:TEXT busLocation:TEXT isDiscrete l2CacheSize totalMemory memoryBandwidth clockRate smCount pwGpuId
    uuid:TEXT luid chipName:TEXT cuDevice ctxswDevPath:TEXT ctrlDevPath:TEXT revision nodeMask constantMemory maxIPC
    maxRegistersPerBlock maxShmemPerBlock maxShmemPerBlockOptin maxShmemPerSm maxRegistersPerSm threadsPerWarp
    asyncEngines maxWarpsPerSm maxBlocksPerSm maxThreadsPerBlock maxBlockDimX maxBlockDimY maxBlockDimZ maxGridDimX
    maxGridDimY maxGridDimZ computeMajor computeMinor smMajor smMinor]],
  },
  { "TARGET_INFO_CUDA_DEVICE", "gpuId cudaId! pid! uuid:TEXT numMultiprocessors" },
  {
    "CUPTI_ACTIVITY_KIND_KERNEL",
    ON_DEVICE
      .. [[demangledName! shortName! mangledName launchType cacheConfig registersPerThread! gridX! gridY! gridZ!
    blockX! blockY! blockZ! staticSharedMemory! dynamicSharedMemory! localMemoryPerThread! localMemoryTotal! gridId!
    sharedMemoryExecuted graphNodeId sharedMemoryLimitConfig graphId clusterX clusterY clusterZ]],
  },
  {
    "CUPTI_ACTIVITY_KIND_MEMCPY",
    ON_DEVICE .. [[bytes! copyKind! deprecatedSrcId srcKind dstKind srcDeviceId srcContextId dstDeviceId dstContextId
    migrationCause graphNodeId virtualAddress copyCount]],
  },
  { "CUPTI_ACTIVITY_KIND_MEMSET", ON_DEVICE .. "value! bytes! graphNodeId memKind" },
  { "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", ON_DEVICE .. "graphId! graphExecId!" },
  { RUNTIME, "start! end! eventClass! globalTid correlationId nameId! returnValue! callchainId" },
  {
    "NVTX_EVENTS",
    [[start! end eventType! rangeId category color text:TEXT globalTid endGlobalTid textId domainId uint64Value
    int64Value doubleValue:REAL uint32Value int32Value floatValue:REAL jsonTextId jsonText:TEXT binaryData:TEXT]],
  },
  { "ENUM_CUDA_MEMCPY_OPER", ENUM },
  { "ENUM_CUDA_MEM_KIND", ENUM },
}

local COPY_KINDS = "UNKNOWN HTOD DTOH HTOA ATOH ATOA ATOD DTOA DTOD HTOH PTOP UVM_HTOD UVM_DTOH UVM_DTOD"
local PLACES = { H = "Host", D = "Device", A = "Array", P = "Peer" }
local MEMORY_KINDS =
  { "Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static", "Unknown" }

---@param add table<string, fun(row: any[])>
local function add_enums(add)
  local id = 0
  for suffix in COPY_KINDS:gmatch "%S+" do
    local from, to = suffix:match "(%u)TO(%u)$"
    local label = from and ("%s%s-to-%s"):format(suffix:find "^UVM" and "Unified " or "", PLACES[from], PLACES[to])
    add.ENUM_CUDA_MEMCPY_OPER { id, "CUDA_MEMCPY_KIND_" .. suffix, label or "Unknown" }
    id = id + 1
  end
  for position, label in ipairs(MEMORY_KINDS) do
    add.ENUM_CUDA_MEM_KIND { position - 1, "CUDA_MEMOPR_MEMORY_KIND_" .. label:upper():gsub(" ", "_"), label }
  end
end

--- Makes every table, since some readers query them whether or not they have rows, and gives their inserters.
---@param db nt.Database
---@return table<string, fun(row: any[])>
function schema.create(db)
  local add = {}
  for _, described in ipairs(TABLES) do
    add[described[1]] = db:table(described[1], described[2], described[1] == RUNTIME and "INSERT OR IGNORE" or nil)
  end
  db:execute(("CREATE UNIQUE INDEX one_row_a_call ON %s (correlationId)"):format(RUNTIME))
  add_enums(add)
  for name, value in ("VERSION=3.25.0 VERSION_MAJOR=3 VERSION_MINOR=25 VERSION_MICRO=0"):gmatch "(%S+)=(%S+)" do
    add.META_DATA_EXPORT { "EXPORT_SCHEMA_" .. name, value }
  end
  return add
end

---@param db nt.Database
function schema.finish(db) db:execute "DROP INDEX one_row_a_call" end

---@param device nt.Device
---@param machine integer
---@return any[]
function schema.gpu_row(device, machine)
  local sm, block, grid = tonumber(device.arch:match "%d+"), device.max_block or {}, device.max_grid or {}
  local row =
    { machine, device.gpu, device.name, device.bus, not device.integrated, device.l2_bytes, device.memory_bytes }
  row[8], row[9], row[10] =
    device.memory_bytes_per_second, device.clock_khz and device.clock_khz * 1000, device.multiprocessors
  row[12], row[15], row[20], row[22] = device.uuid, device.gpu, device.constant_bytes, device.registers_per_block
  row[23], row[24], row[25] = device.shared_per_block, device.shared_per_block_optin, device.shared_per_sm
  row[26], row[27], row[28] = device.registers_per_sm, device.warp_size, device.async_engines
  row[29] = device.threads_per_sm and device.warp_size and device.threads_per_sm / device.warp_size
  row[30], row[31] = device.blocks_per_sm, device.threads_per_block
  row[32], row[33], row[34], row[35], row[36], row[37] = block[1], block[2], block[3], grid[1], grid[2], grid[3]
  row[38], row[39], row[40], row[41] = math.floor(sm / 10), sm % 10, math.floor(sm / 10), sm % 10
  return row
end

return schema
