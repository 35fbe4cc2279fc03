local tutorial = require "spec.support.tutorial"

describe("the tutorial of a faster transpose", function()
  it("prints what it shows, and ends with no finding", function()
    local steps = tutorial.run("docs/faster-transpose.md", { "docs/examples/faster_transpose.cu" })
    assert.equal(6, #steps)
    assert.not_matches("finding:", steps[#steps].output)
  end)
end)
