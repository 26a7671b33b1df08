"""The one distributed primitive: map over row blocks, and merge the results in a fixed tree."""
