-- Removes a worker that has left or died, and resolves any calls that it still holds.
-- @include offers
-- @include recovery
retire_worker(input.worker, input.why)
review_offers()
