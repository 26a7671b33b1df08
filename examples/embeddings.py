"""Group the embeddings in a folder of Parquet files by direction, and say what each group is about."""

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
subjects = ["bees", "bread", "chess", "comets", "glass", "rivers", "trains", "violins"]
topics = rng.normal(size=(len(subjects), n_features))
groups = rng.integers(len(topics), size=n_documents)
vectors = (rng.normal(topics[groups], 0.6) * rng.uniform(0.2, 5, (n_documents, 1))).astype(np.float32)
documents = pa.table(
    {
        "doc_id": [f"doc-{number}" for number in range(n_documents)],
        "title": [f"Notes on {subjects[group]}, page {number}" for number, group in enumerate(groups)],
        "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), n_features),
    }
)
for start in range(0, n_documents, per_file):
    pq.write_table(documents.slice(start, per_file), folder / "documents" / f"part-{start}.parquet")

result = dkselect.select_k(folder / "documents", metric="cosine")
print(f"{result.k} topics ({result.status}). The keyword of each, and the document nearest to its centre:")

found = result.model.describe(folder / "documents", columns=["title"], examples=1)
keywords = [found.keywords[cluster][0] for cluster in found.examples.cluster]
print(found.examples.assign(keyword=keywords).to_string(index=False))
result.model.write_labels(folder / "documents", folder / "topics", distance=True, overwrite=True)
labels = pd.read_parquet(folder / "topics")
print(f"\n{labels.head()}")
