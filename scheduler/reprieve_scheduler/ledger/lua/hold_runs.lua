-- Keeps runs from being closed as abandoned. Answers those that are over.
local over = {}
for _, id in ipairs(input.runs) do
  local run = load_run(id)
  if run and not run.closed then touch(run) else over[#over + 1] = id end
end
return encode(over)
