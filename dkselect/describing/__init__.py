"""What each cluster is like, gathered in one pass."""
