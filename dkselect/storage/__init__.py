"""Every input path, output and checkpoint, through fsspec."""
