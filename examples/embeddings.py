"""Group the embeddings in a folder of Parquet files by direction, and find each group's most typical one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import dkselect

folder = Path("embeddings-example")
(folder / "documents").mkdir(parents=True, exist_ok=True)

# Made-up documents on eight topics. A vector's length says nothing about its topic.
rng = np.random.default_rng(0)
n_documents, n_features, per_file = 20_000, 128, 5_000
topics = rng.normal(size=(8, n_features))
groups = rng.integers(len(topics), size=n_documents)
vectors = (rng.normal(topics[groups], 0.6) * rng.uniform(0.2, 5, (n_documents, 1))).astype(np.float32)
documents = pa.table(
    {
        "doc_id": [f"doc-{number}" for number in range(n_documents)],
        "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), n_features),
    }
)
for start in range(0, n_documents, per_file):
    pq.write_table(documents.slice(start, per_file), folder / "documents" / f"part-{start}.parquet")

result = dkselect.select_k(folder / "documents", k=range(1, 16), metric="cosine")
print(f"{result.k} topics ({result.status}). The document nearest to each centre:")

result.model.write_labels(folder / "documents", folder / "topics", distance=True, overwrite=True)
labels = pd.read_parquet(folder / "topics")
print(labels.loc[labels.groupby("label")["distance"].idxmin()].to_string(index=False))
