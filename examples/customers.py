"""Find the segments in a table of customers, and write each customer's segment beside their id."""

from pathlib import Path

import numpy as np
import pandas as pd

import dkselect

folder = Path("customers-example")
folder.mkdir(exist_ok=True)

# Made-up customers of four kinds, in a CSV with an id, a text column and a few gaps.
rng = np.random.default_rng(0)
n_customers = 50_000
kinds = np.array([[24, 30, 25, 12], [38, 8, 140, 45], [45, 34, 110, 10], [63, 6, 40, 90]])
groups = rng.choice(len(kinds), n_customers, p=[0.35, 0.2, 0.15, 0.3])
values = np.abs(rng.normal(kinds[groups], [3, 2.5, 9, 5])).round(1)
customers = pd.DataFrame(values, columns=["age", "orders_per_year", "mean_basket", "days_since_order"])
customers.insert(0, "customer_id", [f"{number:08}" for number in rng.permutation(n_customers)])
customers["region"] = rng.choice(["north", "south", "east", "west"], n_customers)
customers.loc[rng.random(n_customers) < 0.002, "age"] = np.nan
customers.to_csv(folder / "customers.csv", index=False)

# The numeric columns are the features, each scaled by its standard deviation.
result = dkselect.select_k(folder / "customers.csv", k=range(1, 11))
model = result.model
print(*model.notes, sep="\n")
print(f"\n{result.k} segments ({result.status}):")
print(pd.DataFrame(model.centers, columns=model.feature_names).assign(customers=model.sizes).round(1))

# The id is carried without being asked for. A customer with a gap is labelled -1.
model.write_labels(folder / "customers.csv", folder / "segments", keep=["region"], overwrite=True)
labels = pd.read_parquet(folder / "segments")
print(f"\n{labels.head()}")
