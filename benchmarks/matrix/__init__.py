"""The sections of speed.py. Each yields the rows of a table, the header first."""
