"""Finding centres: a summary of the rows, a search on that summary, and Lloyd's algorithm on all rows."""
