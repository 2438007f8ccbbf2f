-- A worker runs this when a tool with a `rate` begins, which starts the period, and again when the period is over.
-- Reads the call. Writes its gates, and queues the calls that they admit.
local call = load_call(string.match(input.token, '^[^/]*'))
if not call or not call.gates then return end
for _, gate in ipairs(call.gates) do
  if gate.period and call.token == input.token then give_up_permit(gate, call) end
end
open_gates_of(call)
