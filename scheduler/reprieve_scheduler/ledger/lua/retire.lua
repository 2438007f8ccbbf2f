-- Removes a worker that is leaving, and resolves any calls that it still holds.
-- @include endings
retire_worker(input.worker, 'was shut down')
