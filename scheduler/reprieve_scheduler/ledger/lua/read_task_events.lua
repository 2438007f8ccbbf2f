-- Tells again the events of these calls, for a Flower that missed some. They are answered, not published.
is_heard = true
local rest = visit_some(input.ids, function(id)
  local call, run = load_call(id), load_run(run_of(id))
  add_cost(50)
  if call and run then
    task_described(run, call, 'sent')
    if call.started then task_started(run, call) end
    if call.finished then task_ended(call) end
  else
    task_event({id = id}, 'failed', {exception = 'unknown: Redis no longer has this call'})
  end
end)
local events = task_events
task_events = {}
return encode({events = events, rest = rest})
