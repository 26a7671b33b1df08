"""The fitted step from stored values to the space that is clustered, and back."""
