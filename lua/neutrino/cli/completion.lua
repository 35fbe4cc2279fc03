--- neutrino completion. The scripts are made from the grammar, and the name of a value says what completes it.
local arguments = require "neutrino.cli.arguments"
local scripts = require "neutrino.script.scripts"
local topics = require "neutrino.cli.topics"
local usage = require "neutrino.cli.usage"

local ARCHITECTURES = { "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120" }
local PATHS = { DIR = true, FILE = true, PATH = true, OUT = true, RUN = true, BASE = true, NEW = true, REF = true }

--- The words that an option's or an argument's value may be, and whether it may be a path.
---@param element any
---@param parser any
---@return string words, boolean paths
local function values_of(element, parser)
  local name, words, paths = usage.value_of(element) or "", element._choices or {}, false
  if name:find "=" then return "", false end
  for word in name:gmatch "%u+" do
    if word == "SCRIPT" then
      words = scripts.bundled()
    elseif word == "TOPIC" then
      words = topics.names(parser)
    elseif word == "DEVICE" then
      words = { "auto", "gpu", "cpu" }
    elseif word == "SM" then
      words = ARCHITECTURES
    end
    paths = paths or PATHS[word] or word == "SCRIPT"
  end
  return table.concat(words, " "), paths
end

--- The same, for all of a command's arguments together.
---@param command any
---@param parser any
---@return string words, boolean paths
local function arguments_of(command, parser)
  local all, any_paths = {}, false
  for _, argument in ipairs(command._arguments) do
    local words, paths = values_of(argument, parser)
    if words ~= "" then all[#all + 1] = words end
    any_paths = any_paths or paths
  end
  return table.concat(all, " "), any_paths
end

---@param text string
---@return string
local function quoted(text) return "'" .. text:gsub("'", [['\'']]) .. "'" end

local BASH = [=[
# Completion for neutrino in bash: source <(neutrino completion bash)
_neutrino() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]}
    local words='' paths='' options='' index
    # Bash splits --option=value at the sign.
    [[ $word == = ]] && word=''
    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $command == -p ]] && command=run
    for ((index = 2; index < COMP_CWORD; index++)); do
        [[ ${COMP_WORDS[index]} == -- ]] || continue
        compopt -o default 2>/dev/null
        COMPREPLY=()
        ((index + 1 == COMP_CWORD)) && [[ $word != */* ]] && mapfile -t COMPREPLY < <(compgen -c -- "$word")
        return 0
    done
    ((COMP_CWORD == 1)) && command=''
    case $command in
%s
    esac
    [[ $word == -* ]] && words=$options paths=''
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
    if [[ $paths ]]; then
        compopt -o filenames 2>/dev/null
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$word")
    fi
    return 0
}
complete -F _neutrino neutrino
]=]

---@param parser any
---@return string
local function bash(parser)
  local lines, names = {}, {}
  local function assignment(words, paths) return ("words=%s paths=%s"):format(quoted(words), paths and "yes" or "''") end
  local function add_case(pattern, command, otherwise)
    local options, cases = {}, {}
    for index, option in ipairs(usage.visible(command._options)) do
      options[index] = table.concat(option._aliases, " ")
      if usage.value_of(option) then
        table.insert(
          cases,
          ("        %s) %s ;;\n"):format(table.concat(option._aliases, " | "), assignment(values_of(option, parser)))
        )
      end
    end
    local case = "    %s)\n        options=%s\n        case $before in\n%s        *) %s ;;\n        esac\n        ;;"
    table.insert(lines, case:format(pattern, quoted(table.concat(options, " ")), table.concat(cases), otherwise))
  end
  for index, command in ipairs(usage.visible(parser._commands)) do
    names[index] = command._name
    add_case(command._name, command, assignment(arguments_of(command, parser)))
  end
  add_case("''", parser, assignment(table.concat(names, " "), false))
  return BASH:format(table.concat(lines, "\n"))
end

local ZSH = [=[
#compdef neutrino
# Completion for neutrino in zsh: source <(neutrino completion zsh), after compinit; or save it as _neutrino in $fpath.
_neutrino_values() {
    local -a given=("${(@)argv[-2,-1]}")
    local found=1
    [[ -n $given[1] ]] && compadd -- ${=given[1]} && found=0
    [[ -n $given[2] ]] && _files && found=0
    return found
}

_neutrino() {
    local -i dashes=${words[(i)--]}
    if ((dashes < CURRENT)); then
        shift $dashes words
        ((CURRENT -= dashes))
        _normal
    elif ((CURRENT == 2)); then
        local -a commands=(
%s
        )
        [[ $PREFIX == -* ]] && compadd -- --help --version || _describe command commands
    else
        shift words
        ((CURRENT--))
        case ${words[1]/#%%-p/run} in
%s
        esac
    fi
}

if [[ $funcstack[1] == _neutrino ]]; then _neutrino "$@"; else compdef _neutrino neutrino; fi
]=]

---@param parser any
---@return string
local function zsh(parser)
  local commands, cases = {}, {}
  local function action(name, words, paths)
    return (':%s:{_neutrino_values "%s" "%s"}'):format(name:gsub(":", "\\:"), words, paths and "yes" or "")
  end
  for index, command in ipairs(usage.visible(parser._commands)) do
    local specs = { ("        %s) _arguments"):format(command._name) }
    for _, option in ipairs(usage.visible(command._options)) do
      local value, about = usage.value_of(option), (option._description or ""):gsub("[][\\]", "\\%0")
      for _, alias in ipairs(option._aliases) do
        local name = (option._maxcount > 1 and "*" or "") .. alias .. (not value and "" or #alias > 2 and "=" or "+")
        table.insert(
          specs,
          quoted(("%s[%s]%s"):format(name, about, value and action(value, values_of(option, parser)) or ""))
        )
      end
    end
    if #command._arguments > 0 then
      table.insert(specs, quoted("*" .. action("argument", arguments_of(command, parser))))
    end
    commands[index] = "            " .. quoted(command._name .. ":" .. (command._description or ""))
    cases[index] = table.concat(specs, " \\\n            ") .. " ;;"
  end
  return ZSH:format(table.concat(commands, "\n"), table.concat(cases, "\n"))
end

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  console.out:write((options.shell == "bash" and bash or zsh)(arguments.grammar()))
  return 0
end
