-- Removes a worker that has left or died, and resolves any calls that it still holds.
-- @include recovery
retire_worker(input.worker, input.why)
