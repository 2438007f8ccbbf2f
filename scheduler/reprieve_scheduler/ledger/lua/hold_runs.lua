-- Keeps runs from being closed as abandoned.
-- @include runs
for _, id in ipairs(input.runs) do
  local run = load_run(id)
  if run then touch(run) end
end
