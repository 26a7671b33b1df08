"""Tables as sources: Parquet, CSV, Arrow streams, and frames.

Each kind is a `Table`, which lists its columns and cuts them into pieces. `TableSource` does the rest.
"""
