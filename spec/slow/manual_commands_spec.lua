-- The commands of the manual's pages, apart from the tutorials, which spec/system/docs runs.
local tutorial = require "spec.support.tutorial"

describe("the manual", function()
  for _, case in ipairs {
    { page = "debugging", example = "norms.cu", commands = 3 },
    { page = "timeline", example = "pipeline.cu", commands = 3 },
    { page = "ci", example = "transpose.cu", commands = 8 },
    { page = "results", example = "transpose.cu", commands = 7 },
    { page = "probes", example = "sparse.cu", commands = 2 },
    { page = "lua-api", example = "transpose.cu", commands = 2 },
    { page = "commands", example = "transpose.cu", commands = 3 },
    { page = "troubleshooting", example = "transpose.cu", commands = 2 },
  } do
    it("shows what the commands really print, in " .. case.page, function()
      local steps = tutorial.run("docs/" .. case.page .. ".md", { "docs/examples/" .. case.example })
      assert.equal(case.commands, #steps)
    end)
  end
end)
