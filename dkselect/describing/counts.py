"""How often each level or word occurs in each cluster."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MOST_LEVELS = 1000
# Past this many pairs of a cluster and a word, the rarest are dropped. They would be nobody's keywords.
_MOST_PAIRS = 2**18
_KEYWORDS, _LONGEST_WORD = 10, 40


@dataclass(frozen=True)
class Counts:
    """A table of `cluster` (an index into the centres), `value` and `n`. `+` merges two."""

    table: pa.Table

    @classmethod
    def of_levels(cls, labels: NDArray[Any], text: pa.Array) -> Self:
        encoded = text.dictionary_encode(null_encoding="encode")
        return cls._of(labels, np.asarray(encoded.indices), encoded.dictionary)

    @classmethod
    def of_words(cls, labels: NDArray[Any], text: pa.Array) -> Self:
        """A word counts once in a row. It is two or more letters or digits, and starts with a letter."""
        lists = pc.split_pattern_regex(pc.utf8_lower(text), r"[^\pL\pM\pN'\x{2019}]+")
        encoded = pc.utf8_trim(lists.flatten(), "'\u2019").dictionary_encode()
        words, codes = encoded.dictionary, np.asarray(encoded.indices)
        usable = pc.match_substring_regex(words, rf"^\pL.{{1,{_LONGEST_WORD}}}$")
        pairs = np.asarray(pc.list_parent_indices(lists)) * len(words) + codes
        rows, codes = np.divmod(np.unique(pairs[np.asarray(usable)[codes]]), max(1, len(words)))
        return cls._of(labels[rows], codes, words)

    @classmethod
    def _of(cls, labels: NDArray[Any], codes: NDArray[Any], values: pa.Array) -> Self:
        pairs, counts = np.unique((labels * np.int64(len(values)) + codes)[labels >= 0], return_counts=True)
        clusters, codes = np.divmod(pairs, max(1, len(values)))
        return cls(pa.table({"cluster": clusters, "value": values.take(codes), "n": counts}))

    def __add__(self, other: "Counts") -> "Counts":
        groups = pa.concat_tables([self.table, other.table]).group_by(["cluster", "value"], use_threads=False)
        return Counts(
            groups.aggregate([("n", "sum")]).rename_columns({"n_sum": "n"}).select(["cluster", "value", "n"])
        )

    def pruned(self) -> "Counts":
        if len(self.table) <= _MOST_PAIRS:
            return self
        kept = np.argsort(-self.table["n"].to_numpy(), kind="stable")[: _MOST_PAIRS // 2]
        return Counts(self.table.take(kept))

    @property
    def n_values(self) -> int:
        return len(self.table["value"].unique())

    def shares(self, sizes: NDArray[Any]) -> tuple[list[str | None], NDArray[np.float64]]:
        """The levels, commonest first, and (k + 1, n_levels) their shares in each cluster and then in all."""
        clusters, codes, values, n = self._arrays()
        counts = np.zeros((len(sizes) + 1, len(values)))
        counts[clusters, codes] = n
        counts[-1] = counts.sum(axis=0)
        order = sorted(range(len(values)), key=lambda j: (-counts[-1, j], values[j] or ""))
        return [values[j] for j in order], counts[:, order] / np.maximum([*sizes, sizes.sum()], 1)[:, None]

    def keywords(self, sizes: NDArray[Any]) -> list[list[str]]:
        """For each cluster, the words that many of its rows hold and few others do."""
        clusters, codes, words, n = self._arrays()
        overall = np.bincount(codes, n)[codes]
        inside = n / sizes[clusters]
        # A word that no other row holds is taken to be in one, so that being rare is not enough.
        outside = (overall - n + 1) / (sizes.sum() - sizes[clusters] + 1)
        scores = inside * np.log(np.maximum(inside / outside, 1)) ** 2
        found: list[list[str]] = [[] for _ in sizes]
        telling = np.flatnonzero((n > 1) & (scores > 0))
        for index in sorted(telling.tolist(), key=lambda i: (-scores[i], words[codes[i]])):
            if len(own := found[clusters[index]]) < _KEYWORDS:
                own.append(words[codes[index]])
        return found

    def _arrays(self) -> tuple[NDArray[Any], NDArray[Any], list[Any], NDArray[Any]]:
        encoded = self.table["value"].combine_chunks().dictionary_encode(null_encoding="encode")
        clusters, n = self.table["cluster"].to_numpy(), self.table["n"].to_numpy()
        return clusters, np.asarray(encoded.indices), encoded.dictionary.to_pylist(), n
