--- Kernels that a Python framework launches for itself, and that its user cannot be expected to probe.
local frameworks = {}

--- Whether all of a kernel's launches were an autotuner's unprobed trials.
---@param kernel table A row, or a summary's kernel.
---@return boolean
function frameworks.is_only_tried(kernel) return kernel.probed == 0 and (kernel.trials or 0) == kernel.launches end

--- Whether a kernel has no PTX, and was launched by PyTorch's own operators, so that its user cannot compile it.
---@param kernel table A row, or a summary's kernel.
---@return boolean
function frameworks.is_closed_source(kernel)
  if kernel.instructions ~= 0 then return false end
  for _, caller in ipairs(kernel.callers or {}) do
    local namespace = (caller.operator or ""):match "^(.-)::"
    if namespace == "aten" or namespace == "c10d" or namespace == "_c10d_functional" then return true end
  end
  return false
end

return frameworks
