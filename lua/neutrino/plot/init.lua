--- Plots for scripts, as PNG, SVG and a preview in text. docs/lua-api.md describes the kinds and their options.
---
---   local figure = plot.build("Time by size", rows, { kind = "lines", x = "size", y = "time", units = { y = "ns" } })
---   figure:save "plots/time"
local density = require "neutrino.plot.density"
local new_figure = require "neutrino.plot.figure"
local options = require "neutrino.plot.options"
local text = require "neutrino.text"

---@class neutrino.PlotKind
---@field options string[] those that it has beyond the common ones
---@field chart fun(data: table|function, settings: neutrino.PlotSettings): neutrino.Chart? nil for no data

--- Each is a module in kinds/.
local KINDS = { density = true, spans = true, bars = true, lines = true, scatter = true, histogram = true }

local plot = { density = density.new }

---@param title any
---@param data any
---@param given any
---@return neutrino.Figure
local function build(title, data, given)
  if type(title) ~= "string" then options.fail("the title must be a string, got %s", type(title)) end
  if type(given) ~= "table" then options.fail("the options must be a table, got %s", type(given)) end
  local counted = density.is(data)
  if
    type(data) ~= "function"
    and not counted
    and not (type(data) == "table" and (data[1] ~= nil or not next(data)))
  then
    options.fail("the data must be an array of rows, an iterator or a density, got %s", type(data))
  end

  local name = given.kind or (counted and "density" or nil)
  if not KINDS[name] then options.fail("'kind' must be one of %s, got %s", options.list(KINDS), text.clean(name)) end
  if counted and name ~= "density" then options.fail("a density cannot be drawn as %s", name) end
  ---@type neutrino.PlotKind
  local kind = require("neutrino.plot.kinds." .. name)
  local settings = options.settle(given, counted and { "relative_x" } or kind.options)
  return new_figure(title, kind.chart(data, settings), settings)
end

--- Reads the data, once. A mistake in the call is an error at the caller's line, so a wrapper should tail-call this.
---@param title string
---@param data table[]|neutrino.Density|fun(): table?
---@param given? neutrino.PlotOptions
---@return neutrino.Figure
function plot.build(title, data, given)
  local built, result = pcall(build, title, data, given or {})
  if built then return result end
  local mistake = type(result) == "table" and rawget(result, "plot")
  if mistake then error("plot: " .. mistake, 2) end
  error(result, 0)
end

return plot
