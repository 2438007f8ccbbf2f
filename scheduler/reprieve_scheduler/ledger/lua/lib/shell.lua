-- Changes to a run's shell state, whose fields the shell tool's state.py describes.
-- A promoted command's changes wait until its result is acknowledged, so that the state changes just when the
-- model is told. Each thing remembers the `order` of the latest command that changed it, and an earlier command's
-- change to it is dropped. So the order in which results are acknowledged makes no difference to the state.
local MOST_NAMED = 8
local THING_FORMS = {
  env = '$%s', var = '$%s', fn = 'function %s', alias = 'alias %s', shopt = 'option %s', set = 'option %s',
  ulimit = 'ulimit -%s', umask = 'umask', dirs = 'pushd stack',
}

-- What a field belongs to, in a model's words. A variable or a function can have two fields.
local function thing_of(name)
  local exported_function = string.match(name, '^env:BASH_FUNC_(.*)%%%%$')
  if exported_function then return 'function ' .. exported_function end
  local kind, rest = string.match(name, '^(%a+):(.*)')
  return kind and string.format(THING_FORMS[kind] or '%s', rest) or 'directory'
end

-- A call that was submitted as a job, with `background`, never changes the state.
local function is_background(call) return call.promoted_by == 'request' and call.promoted_at == call.submitted end

-- Cached, since applying a change asks three times.
local changed_by = {}
local function changed_later(call, thing)
  local name = call.run .. thing
  if not changed_by[name] then
    add_cost(10)
    changed_by[name] = tonumber(redis.call('HGET', key.store(call.run), field.changed_by(thing))) or 0
  end
  return changed_by[name] > call.order
end

local function set_shell_field(run, call, name, value)
  add_cost(20)
  -- A null variable is kept, since it hides one of the worker's own.
  if value == 'null' and name ~= 'cwd' and not string.find(name, '^env:') then
    redis.call('HDEL', key.shell(run.id), name)
  else
    write(run, 'HSET', key.shell(run.id), name, value)
  end
  local thing = thing_of(name)
  if changed_later(call, thing) then return end
  changed_by[run.id .. thing] = call.order
  redis.call('HSET', key.store(run.id), field.changed_by(thing), call.order)
end

-- The directory comes first, then what programs see, and names that start with an underscore last.
local function brief_list(things, changes)
  local function rank(thing)
    if thing == 'directory' then return 1 end
    if string.find(thing, '[$ ]_') then return 4 end
    return (changes['env:' .. string.sub(thing, 2)] or 'null') ~= 'null' and 2 or 3
  end
  local ranked, named = {}, {}
  for thing in pairs(things) do ranked[#ranked + 1] = rank(thing) .. thing end
  table.sort(ranked)
  for i = 1, math.min(#ranked, MOST_NAMED) do named[i] = string.sub(ranked[i], 2) end
  if #ranked > MOST_NAMED then named[#named + 1] = (#ranked - MOST_NAMED) .. ' more' end
  return named
end

-- A name that is not UTF-8 is stored with escapes that cjson refuses, and is shown with them.
local function path_of(json)
  local readable, path = pcall(decode, json)
  if not readable or type(path) ~= 'table' then return readable and path or json end
  -- Every second piece refers to a masked value.
  for i = 2, #path, 2 do path[i] = '[secret ' .. path[i][1] .. ']' end
  return table.concat(path)
end

-- The ShellChanges of records.py, as things stand. Nil if there is nothing to tell.
local function name_changes(call, changes)
  local applied, dropped = {}, {}
  for name in pairs(changes) do
    local thing = thing_of(name)
    local things = call.promoted_by and changed_later(call, thing) and dropped or applied
    things[thing] = thing ~= '$OLDPWD' or nil
  end
  if not next(applied) and not next(dropped) then return nil end
  local named = {applied = brief_list(applied, changes), dropped = brief_list(dropped, changes)}
  if applied.directory then named.applied[1] = 'directory ' .. path_of(changes.cwd) end
  return named
end

local function waiting_changes(call)
  local json = redis.call('HGET', key.store(call.run), field.shell_changes(call.id))
  add_cost(2, json and 2 * #json)
  return parse(json)
end

-- What a call's result says of the shell. For a completion, that is what acknowledging it now would do.
local function shell_changes_of(call)
  if call.shell_changes or call.tool ~= 'shell' or not call.promoted_by then return call.shell_changes end
  if not call.finished then
    local is_in_force = call.lent_cwd and call.lent_cwd == redis.call('HGET', key.shell(call.run), 'cwd')
    return is_in_force and {applied = {'directory ' .. path_of(call.lent_cwd)}, dropped = {}} or nil
  end
  local changes = redis.call('ZSCORE', key.completions(call.run), call.id) and waiting_changes(call)
  return changes and name_changes(call, changes) or nil
end

-- At promotion the run takes the command's directory, unless another command has moved it meanwhile.
local function take_directory(run, call, promotion)
  local unmoved = (redis.call('HGET', key.shell(run.id), 'cwd') or nil) == promotion.cwd_before
  if promotion.cwd and unmoved and not is_background(call) and not changed_later(call, 'directory') then
    set_shell_field(run, call, 'cwd', promotion.cwd)
    call.lent_cwd = promotion.cwd
    save_call(call)
  end
end

-- A command has ended.
local function report_changes(run, call, report)
  if not report.shell then return end
  -- The run's directory is gone and nothing ran. Even a job resets it, or repeating the job would fail for ever.
  if report.shell.cwd == 'null' then
    if not changed_later(call, 'directory') then set_shell_field(run, call, 'cwd', 'null') end
    return
  end
  if is_background(call) then return end
  if call.promoted_by then
    redis.call('HSET', key.store(run.id), field.shell_changes(call.id), encode(report.shell))
    return
  end
  for name, value in pairs(report.shell) do set_shell_field(run, call, name, value) end
  -- A model cannot know how far a command got before it was stopped.
  if report.instructed or report.clock then call.shell_changes = name_changes(call, report.shell) end
end

local function apply_waiting_changes(run, call)
  local changes = waiting_changes(call)
  if not changes then return end
  call.shell_changes = name_changes(call, changes)
  for name, value in pairs(changes) do
    if not changed_later(call, thing_of(name)) then set_shell_field(run, call, name, value) end
  end
  redis.call('HDEL', key.store(run.id), field.shell_changes(call.id))
  save_call(call)
end
