--- Output for people: tables and paragraphs that fit the terminal, in colour only where that is wanted.
---
---   local out = require("neutrino.text.terminal").open(io.stderr)
---   out:table({ { title = "Kernel", key = "label" }, { title = "Time", key = "time_ns", unit = "ns" } }, kernels)
---   out:line(out:style("warning:", "bold yellow"), " ", terminal.clean(reason))
local ffi = require "ffi"
local layout = require "neutrino.text.table"
local libc = require "neutrino.sys.libc"
local style = require "neutrino.text.style"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

ffi.cdef "struct neutrino_winsize { unsigned short rows, columns, width, height; };"

local TIOCGWINSZ = 0x5413
local USUAL_COLUMNS = 80

local terminal = { clean = text.clean, format = units.format, layout = layout }

---@class neutrino.Terminal
---@field file file*
---@field interactive boolean whether it is a terminal that understands escape sequences
---@field colour boolean
---@field columns? integer nil for a file or pipe, where nothing is shortened unless COLUMNS is set
---@field private showing_status? boolean
local Terminal = {}
Terminal.__index = Terminal

--- The width of a terminal, which is 0 if it does not say, or nil for any other file.
---@param file file*
---@return integer?
local function window_columns(file)
  local size = ffi.new "struct neutrino_winsize[1]"
  if libc.ioctl(libc.fileno(file), TIOCGWINSZ, size) == 0 then return size[0].columns end
end

---@param file file* io.stdout or io.stderr
---@return neutrino.Terminal
function terminal.open(file)
  local window = window_columns(file)
  local interactive = window ~= nil and os.getenv "TERM" ~= "dumb"
  return setmetatable({
    file = file,
    interactive = interactive,
    colour = interactive and (os.getenv "NO_COLOR" or "") == "",
    columns = tonumber((os.getenv "COLUMNS" or ""):match "^[1-9]%d*$") or (window == 0 and USUAL_COLUMNS or window),
  }, Terminal)
end

--- Writes text as it is. What came from a user goes through `terminal.clean` or `:style` first.
---@param ... string
function Terminal:write(...)
  if self.showing_status then self.file:write "\r\27[K" end
  self.showing_status = false
  self.file:write(...)
end

--- `:write` and a line end.
---@param ... string
function Terminal:line(...) self:write(table.concat { ... } .. "\n") end

--- Cleans text, and styles it if colour is on.
---@param value any
---@param names? string any of bold, dim, red, green, yellow, blue, magenta and cyan
---@return string
function Terminal:style(value, names) return style(text.clean(value), self.colour and names or nil) end

--- Writes cleaned text, wrapped to the width. Later lines start under the end of the prefix.
---@param value string
---@param options? { prefix?: string, style?: string, text_style?: string } `style` is the prefix's
function Terminal:paragraph(value, options)
  options = options or {}
  local prefix = options.prefix or ""
  local indent = text.width(text.clean(prefix))
  local lines = text.wrap(text.clean(value), math.max(20, (self.columns or math.huge) - indent))
  for index, line in ipairs(lines) do
    lines[index] = self:style(line, options.text_style)
  end
  self:line(self:style(prefix, options.style), table.concat(lines, "\n" .. (" "):rep(indent)))
end

--- Writes an aligned table. Cells are cleaned, numbers get their column's unit, and nil is a dash.
---@param columns (string|neutrino.Column)[]
---@param rows table[]
---@param options? { indent?: integer, header?: boolean }
function Terminal:table(columns, rows, options)
  options = options or {}
  local fitted = { width = self.columns, colour = self.colour, indent = options.indent, header = options.header }
  self:write(layout(columns, rows, fitted))
end

--- What a function would write to this terminal.
---@param write fun(out: neutrino.Terminal)
---@return string
function Terminal:to_string(write)
  local parts = {}
  local file = { write = function(_, ...) table.insert(parts, table.concat { ... }) end }
  write(setmetatable({ file = file, interactive = false, colour = self.colour, columns = self.columns }, Terminal))
  return table.concat(parts)
end

--- Shows progress on a line that the next output replaces. Files and pipes get nothing.
---@param value? string nil clears the line
function Terminal:status(value)
  if not self.interactive then return end
  self:write(self:style(text.truncate(text.clean(value or ""), self.columns - 1), "dim"))
  self.showing_status = value ~= nil
  self.file:flush()
end

return terminal
