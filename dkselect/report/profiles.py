"""What each cluster is like, cut down to what a person can read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkselect.report import words
from dkselect.report.view import View

_TRAITS = 3
# In standard deviations. A smaller difference from the average sets nothing apart.
_LEAST_SHIFT = 0.25
_FEW_FEATURES = 12


class Value(NamedTuple):
    """One feature of one centre. `shift` is its distance from the average, in standard deviations."""

    feature: str
    text: str
    average: str
    shift: float


@dataclass(frozen=True)
class Profile:
    """`index` is the cluster's place among the centres, and `id` its label."""

    index: int
    id: int
    size: str
    share: float
    percent: str
    traits: list[Value]
    values: list[Value]


@dataclass(frozen=True)
class Profiles:
    """The largest clusters, largest first.

    deviations: the standard deviation of each feature in a profile's `values`.
    ranked: those features come in order of how much they differ between clusters.
    n_strays: small, far clusters that the averages and deviations leave out.
    """

    clusters: list[Profile]
    deviations: list[str]
    ranked: bool
    n_strays: int


def profiles(view: View, most_clusters: int, most_features: int = 0) -> Profiles:
    shares = view.shares
    by_size = np.argsort(-shares, kind="stable")
    mean, std, n_strays = view.baseline
    shifts = np.divide(view.centers - mean, std, out=np.zeros_like(view.centers), where=std > 0)
    resolution = std / 50

    def value(cluster: int, feature: int) -> Value:
        return Value(
            words.feature(view, feature),
            "one row"
            if view.single[cluster]
            else words.number(view.centers[cluster, feature], resolution[feature]),
            words.number(mean[feature], resolution[feature]),
            float(shifts[cluster, feature]),
        )

    def traits(cluster: int) -> list[Value]:
        strongest = np.argsort(-np.abs(shifts[cluster]), kind="stable")[:_TRAITS]
        return [value(cluster, j) for j in strongest if abs(shifts[cluster, j]) >= _LEAST_SHIFT]

    features = np.arange(view.n_features)
    ranked = view.n_features > _FEW_FEATURES and view.k > 1
    if ranked:
        features = np.argsort(-(shares @ np.minimum(shifts**2, 9)), kind="stable")
    shown = features[:most_features].tolist()
    clusters = [
        Profile(
            index=i,
            id=int(view.cluster_ids[i]),
            size=words.size(view.sizes[i]),
            share=float(shares[i]),
            percent=words.percent(shares[i]) if view.n_rows else "",
            traits=traits(i),
            values=[value(i, j) for j in shown],
        )
        for i in by_size[:most_clusters]
    ]
    return Profiles(clusters, [words.number(std[j], resolution[j]) for j in shown], ranked, n_strays)


def remainder(view: View, n_shown: int) -> str:
    """A sentence on the clusters after the `n_shown` largest; empty if there are none."""
    rest = np.sort(view.sizes)[: max(view.k - n_shown, 0)]
    if not len(rest):
        return ""
    more = f"And {words.counted(len(rest), 'more cluster')}"
    if not view.n_rows:
        return f"{more}."
    span = " to ".join(dict.fromkeys(words.size(end) for end in rest[[0, -1]]))
    share = words.percent(rest.sum() / view.sizes.sum())
    return f"{more} of size {span}, {share} in all."
