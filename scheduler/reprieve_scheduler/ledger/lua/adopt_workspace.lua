-- A worker has made a copy of an owned workspace, which becomes the one in use. Without `copy`, it could not.
-- Answers false if the run has gone on without it. Writes the workspace, and the run's disk.
local head, owned, worker = load_run(input.run), load_owned(input.run), load_worker(input.worker)
if not (head and owned and worker) or head.closed or not has_label(worker, head.disk) then return 'false' end
if not input.copy then
  -- The disk that it left still has the files, and its worker may come back.
  if owned.saved then set_disk(head, owned, owned.saved_on, owned.saved_by) end
  return 'false'
end
if input.copy < owned.copy then return 'false' end
owned.copy, owned.source, owned.saved, owned.saving = input.copy, nil, nil, nil
save_owned(owned)
return 'true'
