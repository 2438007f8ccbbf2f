-- Removes a worker that has left or died, and resolves any calls that it still holds. Answers whether it got through them.
-- Writes `workers`, `retiring` and the catalog, and ends or requeues calls (see transitions.lua).
await_disk_of(input.worker)
local resolved = retire_worker(input.worker, input.why)
resolve_stranded_calls()
review_offers()
return tostring(resolved)
