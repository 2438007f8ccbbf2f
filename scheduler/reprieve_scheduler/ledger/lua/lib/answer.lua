-- What every script ends with. The script's own text has become the function `main`.
local answer = main()
if #task_events > 0 then
  redis.call('PUBLISH', '/' .. input.db .. '.celeryev/task.multi', '{"body":' .. encode(encode(task_events)) ..
    ',"content-encoding":"utf-8","content-type":"application/json","headers":{},"properties":{"delivery_tag":"' ..
    task_events[1].uuid .. '","delivery_info":{"exchange":"celeryev","routing_key":"task.multi"}}}')
end
-- Events go back with the answer, so that exactly one process logs each.
return {answer and tostring(answer) or 'null', unpack(logged_events, 1, math.min(#logged_events, 5000))}
