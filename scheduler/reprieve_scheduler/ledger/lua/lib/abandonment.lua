-- A job with a hard limit keeps its run from being abandoned. It keeps the run's ancestors too, since closing one of
-- them would close the run. So each of them lists it in `limited_jobs`.

local function has_hard_limit(call) return call.hard and not call.open_ended end

local function with_ancestors(run)
  local runs = {}
  while run do runs[#runs + 1], run = run, run.parent and load_run(run.parent) end
  return runs
end

local function note_job_started(run, job)
  if not has_hard_limit(job) then return end
  for _, each in ipairs(with_ancestors(run)) do write(each, 'SADD', key.limited_jobs(each.id), job.id) end
end

local function note_job_ended(run, job)
  for _, each in ipairs(with_ancestors(run)) do
    if redis.call('SREM', key.limited_jobs(each.id), job.id) == 0 then return end
    if not each.closed and has_hard_limit(job) then
      each.touched = now
      save_run_later(each)
    end
  end
end

-- A job may have lost its limit since it was listed. Answers nil if the script's budget ran out first.
local function has_limited_job(run)
  repeat
    local id = redis.call('SRANDMEMBER', key.limited_jobs(run.id))
    if not id then return false end
    local job = load_call(id)
    if job and not job.finished and has_hard_limit(job) then return true end
    redis.call('SREM', key.limited_jobs(run.id), id)
  until over_budget()
end
