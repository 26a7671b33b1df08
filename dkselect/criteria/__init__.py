"""Choosing K: pure functions of what the passes gathered."""
