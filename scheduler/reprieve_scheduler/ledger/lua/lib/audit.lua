-- The audit trail: an entry for each call, written by the script that ends it. The oldest make room for the newest.
local function audit(run, call, remasked)
  local most = run.rules.audit_size or 0
  if most == 0 then return end
  local store = key.store(run.id)
  local args = remasked or redis.call('HGET', store, field.audited(call.id)) or 'null'
  redis.call('HDEL', store, field.audited(call.id))
  local entry = encode({
    id = call.id, run = run.id, agent = run.agent, tenant = run.tenant, workspace = run.workspace, tool = call.tool,
    status = call.status, error = call.error, exit_code = call.exit_code, clock = call.expiry and call.expiry.clock,
    cancelled_by = call.cancelled_by, closed_by = call.cancelled_by == 'run_close' and run.closed_by or nil,
    worker = call.worker, submitted = call.submitted, started = call.started, finished = call.finished,
    promoted_by = call.promoted_by,
  })
  add_cost(60, #entry + #args)
  write_shared('XADD', key.audit, '*', 'call', entry, 'args', args)
  if redis.call('XLEN', key.audit) == 1 then redis.call('DEL', key.audit_bytes) end
  local size = write_shared('INCRBY', key.audit_bytes, #entry + #args)
  for _ = 1, 100 do
    local length = size > most and redis.call('XLEN', key.audit) or 0
    if length < 2 then return end
    local oldest = redis.call('XRANGE', key.audit, '-', '+', 'COUNT', 1)[1][2]
    add_cost(10, #oldest[4])
    redis.call('XTRIM', key.audit, 'MAXLEN', length - 1)
    size = redis.call('DECRBY', key.audit_bytes, #oldest[2] + #oldest[4])
  end
end
