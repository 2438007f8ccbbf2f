-- Which offers stand. An offer is one worker's rules, tools and workspace roots, and workers that are alike share it.
-- The catalog hash holds each offer, and the `manifests`: a Manifest of records.py for each, best first.
local RESTART_WITHIN = 60

local function load_manifests() return parse(redis.call('HGET', key.catalog, 'manifests')) or {} end

local function put_offer(manifests, id, json, categories)
  redis.call('HSET', key.catalog, field.offer(id), json)
  for _, manifest in ipairs(manifests) do
    if manifest.id == id then
      manifest.categories, manifest.published, manifest.left = categories, now, manifest.left and now
      return manifest
    end
  end
  manifests[#manifests + 1] = {id = id, categories = categories, published = now, left = now, ready = false}
  return manifests[#manifests]
end

local function sorted_names(set)
  local names = {}
  for name in pairs(set) do names[#names + 1] = name end
  table.sort(names)
  return names
end

local function note_workers(manifests)
  local serves, ready = {}, {}
  for _, worker in ipairs(all_workers()) do
    local id = worker.offer
    for category in pairs(worker.serves) do
      serves[id], ready[id] = serves[id] or {}, ready[id] or not worker.draining
      serves[id][category] = true
    end
  end
  for _, manifest in ipairs(manifests) do
    local served = serves[manifest.id]
    manifest.ready, manifest.left = ready[manifest.id] or false, not served and (manifest.left or now) or nil
    if served then manifest.categories = sorted_names(served) end
  end
end

-- An offer outlasts its last worker, which may be restarting. After that it stands only for categories that nobody
-- else has offered since, so that their calls wait for a worker.
local function without_lapsed(manifests, withdrawn)
  table.sort(manifests, function(a, b)
    if a.ready ~= b.ready then return a.ready end
    if a.published ~= b.published then return a.published > b.published end
    return a.id < b.id
  end)
  local kept, covered = {}, {}
  for _, manifest in ipairs(manifests) do
    local lapsed = manifest.left and (manifest.id == withdrawn or now - manifest.left >= RESTART_WITHIN)
    local categories = {}
    for _, category in ipairs(manifest.categories) do
      if not (lapsed and covered[category]) then categories[#categories + 1] = category end
      covered[category] = true
    end
    manifest.categories = categories
    if #categories > 0 then kept[#kept + 1] = manifest else redis.call('HDEL', key.catalog, field.offer(manifest.id)) end
  end
  return kept
end

local function outline(manifests)
  local lines = {}
  for i, manifest in ipairs(manifests) do
    lines[i] = manifest.id .. tostring(manifest.ready) .. tostring(not manifest.left) .. table.concat(manifest.categories, ' ')
  end
  return table.concat(lines, ',')
end

-- Brings the manifests into step with the workers. `news` is an offer just made: id, json, categories, gates,
-- webhooks and replaces.
local function review_offers(news)
  local manifests = load_manifests()
  if #manifests == 0 and not news then return end
  local before = outline(manifests)
  if news then
    local manifest = put_offer(manifests, news.id, news.json, news.categories)
    manifest.gates, manifest.webhooks = news.gates, news.webhooks
  end
  note_workers(manifests)
  manifests = without_lapsed(manifests, news and news.replaces)
  if not news and outline(manifests) == before then return end
  local json = encode(manifests)
  local version = string.sub(redis.sha1hex(json .. now), 1, 8)
  write_shared('HSET', key.catalog, 'manifests', json, 'version', version)
  list_webhooks(manifests)
end
