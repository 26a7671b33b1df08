"""What each cluster is like, cut down to what a person can read."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkselect.report import words
from dkselect.report.view import View

_TRAITS = 3
# In standard deviations. A smaller difference from the average sets nothing apart.
_LEAST_SHIFT, _GREAT_SHIFT = 0.25, 2
_FEW_FEATURES = 12


class Value(NamedTuple):
    """One feature of one centre. `shift` is its distance from the average, in standard deviations.

    phrase: how it would name the cluster.
    """

    feature: str
    text: str
    average: str
    shift: float
    phrase: str


@dataclass(frozen=True)
class Profile:
    """`index` is the cluster's place among the centres, and `id` its label."""

    index: int
    id: int
    name: str
    size: str
    share: float
    percent: str
    traits: list[Value]
    values: list[Value]
    keywords: list[str]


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
    shifts = np.divide(
        view.space.prepare(view.centers) - mean, std, out=np.zeros_like(view.centers), where=std > 0
    )
    average = view.space.unprepare(mean)
    if (steps := view.space.preparation) and steps.knee.any():
        std = np.where(
            steps.knee > 0, (view.space.unprepare(mean + std) - view.space.unprepare(mean - std)) / 2, std
        )
    levels = {
        feature: (name, level)
        for (name, *own), span in zip(view.schema.levels, view.schema.categories.values(), strict=True)
        for feature, level in enumerate(own, span.start)
    }
    keywords = view.portrait.description.keywords if view.portrait.description else {}

    def text(number: float, feature: int) -> str:
        return f"{number:.0%}" if feature in levels else words.number(number, std[feature] / 50)

    def value(cluster: int, feature: int) -> Value:
        name, shift = words.feature(view, feature), float(shifts[cluster, feature])
        own = "one row" if view.single[cluster] else text(view.centers[cluster, feature], feature)
        phrase = (
            name.replace("=", ": ", 1)
            if feature in levels
            else f"{'very ' * (abs(shift) > _GREAT_SHIFT)}{'high' if shift > 0 else 'low'} {name}"
        )
        return Value(name, own, text(average[feature], feature), shift, phrase)

    def traits(cluster: int) -> list[Value]:
        """A category is named by a level that the cluster has, and once. So are levels that move as one."""
        found: list[int] = []
        own = shifts[cluster]
        for feature in () if view.schema.is_embedding else np.argsort(-np.abs(own), kind="stable"):
            if len(found) == _TRAITS or abs(own[feature]) < _LEAST_SHIFT:
                break
            if feature not in levels or not (
                own[feature] < 0
                or view.single[cluster]
                or any(
                    levels[other][0] == levels[feature][0]
                    or np.allclose(shifts[:, other], shifts[:, feature])
                    for other in found
                    if other in levels
                )
            ):
                found.append(feature)
        return [value(cluster, feature) for feature in found]

    features = np.arange(view.n_features)
    ranked = view.n_features > _FEW_FEATURES and view.k > 1
    if ranked:
        features = np.argsort(-(shares @ np.minimum(shifts**2, 9)), kind="stable")
    shown, largest = features[:most_features].tolist(), by_size[:most_clusters]
    own_traits = list(map(traits, largest))
    own_words = [list(map(words.short, keywords.get(view.cluster_ids[i], []))) for i in largest]
    names = _names(
        [
            _unlike(found)[:_TRAITS] or [t.phrase for t in own]
            for found, own in zip(own_words, own_traits, strict=True)
        ],
        _TRAITS if keywords else 2,
    )
    clusters = [
        Profile(
            index=i,
            id=int(view.cluster_ids[i]),
            name=names[place] or ("" if view.schema.is_embedding else "near the average"),
            size=words.size(view.sizes[i]),
            share=float(shares[i]),
            percent=words.percent(shares[i]) if view.n_rows else "",
            traits=own_traits[place],
            values=[value(i, j) for j in shown],
            keywords=own_words[place],
        )
        for place, i in enumerate(largest)
    ]
    return Profiles(clusters, [text(std[j], j) for j in shown], ranked, n_strays)


def _unlike(keywords: list[str]) -> list[str]:
    """Less those that start like an earlier one, as "activating" does after "activate"."""
    stems = [word[:4] for word in keywords]
    return [word for place, word in enumerate(keywords) if word[:4] not in stems[:place]]


def _names(phrases: list[list[str]], count: int) -> list[str]:
    """The first `count` phrases of each; or all, where another cluster starts with the same."""
    taken = Counter(frozenset(own[:count]) for own in phrases)
    return [", ".join(own if taken[frozenset(own[:count])] > 1 else own[:count]) for own in phrases]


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
