-- Reads the next page of a listing.
return '{' .. page_of_views(input.ids) .. '}'
