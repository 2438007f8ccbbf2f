-- Answers `id`, or the id that an earlier try of the same request gave. Reads and writes only that.
local id = done_before(input.nonce) or input.id
mark_done(input.nonce, id)
return encode(id)
