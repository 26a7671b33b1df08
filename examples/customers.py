"""Find the segments in a table of customers, and write each customer's segment beside their id."""

from pathlib import Path

import numpy as np
import pandas as pd

import dkselect

folder = Path("customers-example")
folder.mkdir(exist_ok=True)

# Made-up customers of four kinds, in a CSV with an id, a category, a long tail and a few gaps.
rng = np.random.default_rng(0)
n_customers = 50_000
kinds = np.array([[24, 30, 25, 12], [38, 8, 140, 45], [45, 34, 110, 10], [63, 6, 40, 90]])
groups = rng.choice(len(kinds), n_customers, p=[0.35, 0.2, 0.15, 0.3])
values = np.abs(rng.normal(kinds[groups], [3, 2.5, 9, 5])).round(1)
customers = pd.DataFrame(values, columns=["age", "orders_per_year", "mean_basket", "days_since_order"])
customers.insert(0, "customer_id", [f"{number:08}" for number in rng.permutation(n_customers)])
customers["region"] = rng.choice(["north", "south", "east", "west"], n_customers)
customers["savings"] = rng.lognormal(5 + groups, 1).round()
customers["churned"] = np.where(rng.random(n_customers) < 0.1 + groups / 8, "yes", "no")
customers.loc[rng.random(n_customers) < 0.002, "age"] = np.nan
customers.to_csv(folder / "customers.csv", index=False)

# Long tails get logs and gaps are filled. Churn describes the segments, but plays no part in finding them.
data = folder / "customers.csv"
result = dkselect.select_k(data, transform="auto", missing="impute", describe=["churned", "region"])
result.save(folder / "run", overwrite=True)
model, levels = result.model, result.description.categories
print(*model.notes, sep="\n")
print(f"\n{result.k} segments ({result.status}):")
print(model.to_frame().assign(churned=levels[levels.value == "yes"].share.to_numpy()).round(2).to_string())

# The id is carried without being asked for.
model.write_labels(data, folder / "segments", keep=["region"], overwrite=True)
labels = pd.read_parquet(folder / "segments")
print(f"\n{labels.head()}")
