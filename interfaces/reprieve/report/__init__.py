"""`reprieve report`: which limit to change, as data, as text and as a page."""
