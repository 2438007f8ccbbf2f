-- Adds a worker's `piece` of text to a call's output, unless an earlier try already did.
local function append_output(run, call, piece, text)
  if not piece or piece.ends_at <= (call.chars or 0) then return end
  if not call.chars then write(run, 'SADD', key.owned(run.id), key.output(call.id)) end
  call.chars = piece.ends_at
  write(run, 'XADD', key.output(call.id), 'MINID', string.format('%d', math.max(0, piece.ends_at - piece.kept + 1)),
    string.format('%d-0', piece.ends_at), 'text', text)
end
