local tutorial = require "spec.support.tutorial"

describe("the tuning tutorial", function()
  it("runs as it is shown", function()
    local steps = tutorial.run("docs/tuning.md", { "docs/examples/row_norms.cu", "docs/examples/row_norms_warp.cu" })
    assert.equal(11, #steps)
  end)
end)
