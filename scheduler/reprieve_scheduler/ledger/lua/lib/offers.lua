-- Which offers stand. An offer is one worker's rules, tools and workspace roots, and workers that are alike share it.
-- The catalog hash holds each offer, and the `lineup`: a Standing of records.py for each, best first.
-- @include workers
local RESTART_WITHIN = 60

local function load_lineup() return parse(redis.call('HGET', key.catalog, 'lineup')) or {} end

local function put_offer(lineup, id, json, categories)
  redis.call('HSET', key.catalog, field.offer(id), json)
  for _, standing in ipairs(lineup) do
    if standing.id == id then
      standing.categories, standing.published, standing.left = categories, now, standing.left and now
      return standing
    end
  end
  lineup[#lineup + 1] = {id = id, categories = categories, published = now, left = now, ready = false}
  return lineup[#lineup]
end

local function sorted_names(set)
  local names = {}
  for name in pairs(set) do names[#names + 1] = name end
  table.sort(names)
  return names
end

local function note_workers(lineup)
  local serves, ready = {}, {}
  for _, worker in ipairs(all_workers()) do
    local id = worker.offer
    for category in pairs(worker.serves) do
      serves[id], ready[id] = serves[id] or {}, ready[id] or not worker.draining
      serves[id][category] = true
    end
  end
  for _, standing in ipairs(lineup) do
    local served = serves[standing.id]
    standing.ready, standing.left = ready[standing.id] or false, not served and (standing.left or now) or nil
    if served then standing.categories = sorted_names(served) end
  end
end

-- An offer outlasts its last worker, which may be restarting. After that it stands only for categories that nobody
-- else has offered since, so that their calls wait for a worker.
local function without_lapsed(lineup, withdrawn)
  table.sort(lineup, function(a, b)
    if a.ready ~= b.ready then return a.ready end
    if a.published ~= b.published then return a.published > b.published end
    return a.id < b.id
  end)
  local kept, covered = {}, {}
  for _, standing in ipairs(lineup) do
    local lapsed = standing.left and (standing.id == withdrawn or now - standing.left >= RESTART_WITHIN)
    local categories = {}
    for _, category in ipairs(standing.categories) do
      if not (lapsed and covered[category]) then categories[#categories + 1] = category end
      covered[category] = true
    end
    standing.categories = categories
    if #categories > 0 then kept[#kept + 1] = standing else redis.call('HDEL', key.catalog, field.offer(standing.id)) end
  end
  return kept
end

local function outline(lineup)
  local lines = {}
  for i, standing in ipairs(lineup) do
    lines[i] = standing.id .. tostring(standing.ready) .. tostring(not standing.left) .. table.concat(standing.categories, ' ')
  end
  return table.concat(lines, ',')
end

-- Brings the lineup into step with the workers. `news` is an offer just made: id, json, categories, gates and replaces.
local function review_offers(news)
  local lineup = load_lineup()
  if #lineup == 0 and not news then return end
  local before = outline(lineup)
  if news then put_offer(lineup, news.id, news.json, news.categories).gates = news.gates end
  note_workers(lineup)
  lineup = without_lapsed(lineup, news and news.replaces)
  if not news and outline(lineup) == before then return end
  local json = encode(lineup)
  local version = string.sub(redis.sha1hex(json .. now), 1, 8)
  write_shared('HSET', key.catalog, 'lineup', json, 'version', version)
end
