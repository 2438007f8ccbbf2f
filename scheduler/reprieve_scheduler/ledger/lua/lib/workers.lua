-- Loading and saving workers, and telling one about its call.
local function load_worker(name) return parse(redis.call('HGET', key.workers, name)) end

-- Cached, since a listing asks for each of its calls.
local fleet = nil
local function all_workers()
  if not fleet then
    fleet = redis.call('HVALS', key.workers)
    for i, json in ipairs(fleet) do fleet[i] = decode(json) end
  end
  return fleet
end

local function any_worker(fits)
  for _, worker in ipairs(all_workers()) do
    if fits(worker) then return true end
  end
  return false
end

local function save_worker(worker)
  fleet = nil
  write_shared('HSET', key.workers, worker.name, encode(worker))
end

local function forget_worker(name)
  fleet = nil
  redis.call('HDEL', key.workers, name)
end

-- Cached, since a listing asks for each of its calls.
local unheard = {}
local function is_unreachable(name)
  if unheard[name] == nil then
    local worker = load_worker(name)
    unheard[name] = worker ~= nil and now > worker.lease_until + worker.lease / 2
  end
  return unheard[name]
end

-- Tells a call's worker to read its instructions. If it misses the notice, its heartbeat sees that the count rose.
local function instruct_worker(call)
  redis.call('HINCRBY', key.held(call.worker), call.token, 1)
  redis.call('PUBLISH', key.worker_channel(call.worker), call.token)
end
