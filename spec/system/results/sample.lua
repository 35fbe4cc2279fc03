--- Runs whose reports the specs read.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local sample = {}

--- Would be markup in HTML, SVG or Markdown.
sample.NAME = [[</td></title><script>document.title="x"</script><img src=x> & *a* _b_ `c` [d](e) | "f" 'g' \]]

--- A kernel that loads on lines 2 and 20 of a file.
---@param source string The file's path.
function sample.kernel(source)
  return kernels.write(
    ".loc 1 2 0\nld.global.u32 %r2, [%pa];\n.loc 1 20 0\nld.global.u32 %r3, [%pb]; ld.global.u32 %r4, [%pa];\nret;",
    { before = ('.file 1 "%s"'):format(source) }
  )
end

--- Counts bytes by site, and then runs `report` for each kernel.
function sample.script(report, more)
  return neutrino.script(([[
    local NAME = %q
    local bytes = nt.counter("bytes", { "n:u64" }, { per = "site" })
    nt.probe("global:load", function(op) bytes:add { n = op.bytes } end)
    %s
    nt.on("report", function(run)
      for kernel in run:kernels() do
        local rows = bytes:totals(kernel, "site")
        for row in rows do kernel:metric("my.bytes", row.n, { site = row.site, unit = "bytes" }) end
        %s
      end
    end)]]):format(sample.NAME, more or "", report))
end

--- NAME stands wherever a user's text can.
function sample.marked_up()
  local source = shell.write(shell.scratch "source" .. "/<i>.cu", "first\n" .. sample.NAME .. "\n")
  local script = sample.script(
    [==[kernel:metric(NAME, 1, { unit = NAME })
      run:finding(NAME, { kernel = kernel, site = rows[1].site })
      run:warn(NAME)
      run:source(kernel)
      run:table(NAME, { { [NAME] = NAME } }, { kernel = kernel })
      run:plot(NAME, { { x = NAME, y = 1 } }, { kind = "bars", x = "x", y = "y", kernel = kernel })
      run:markdown "Some **bold** <i>raw</i> [bad](javascript:x) [good](plots/a.png) ![far](//example.invalid/a.png)"
      run:markdown "<script>document.title = 'x'</script>\n\n| A | B |\n|---|--:|\n| <u> `x\\|y` | 1 |\n\n```\nopen"]==],
    [[nt.on("launch", function(launch) launch.label = NAME end)]]
  )
  return kernels.probe(script, sample.kernel(source))
end

--- Kernel k<N> has the metrics rank = N and, to fill the table of kernels, a1 to a9 = -N.
function sample.many(count)
  local script = sample.script(
    [[local number = tonumber(kernel.label:sub(2))
      kernel:metric("rank", number, { unit = "bytes" })
      for index = 1, 9 do kernel:metric("a" .. index, -number) end
      run:finding("look here", { kernel = kernel, site = rows[1].site })
      run:finding("number " .. number, { kernel = kernel })
      run:table("Sites", rows, { kernel = kernel, columns = { "line", "n" } })]],
    [[nt.on("launch", function(launch) launch.label = "k" .. launch.nth end)]]
  )
  return kernels.probe(script, sample.kernel "absent.cu", { more = { "times=" .. count } })
end

return sample
