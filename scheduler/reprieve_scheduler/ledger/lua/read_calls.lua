-- Reads the next page of a listing.
-- @include views
return '{' .. page_of_views(input.ids) .. '}'
