--- LuaJIT from before April 2022, which Debian 12 has, now and then compiles `next` to code that cuts a pointer to 32
--- bits and crashes (LuaJIT/LuaJIT#829). There, table traversals are kept out of compiled traces.
if jit.version:find "beta" then
  local builtin_next, builtin_pairs = next, pairs

  local function interpreted_next(traversed, previous)
    local key, value = builtin_next(traversed, previous)
    return key, value
  end
  jit.off(interpreted_next)

  rawset(_G, "next", interpreted_next)
  rawset(_G, "pairs", function(traversed)
    local step, state, first = builtin_pairs(traversed)
    return step == builtin_next and interpreted_next or step, state, first
  end)
end
