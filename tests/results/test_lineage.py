"""Cluster ids from one night to the next."""

import numpy as np
import pandas as pd
import pytest

import dkselect

PLACES = {"a": (0, 0), "b": (10, 0), "c": (20, 0), "d": (30, 0), "e": (0, 14), "f": (40, 25)}


def night(names, shift=0.0):
    """Groups of unequal sizes, the first named the smallest."""
    rng = np.random.default_rng(0)
    return np.vstack(
        [rng.normal(PLACES[name], 0.3, (100 + 40 * i, 2)) + shift for i, name in enumerate(names)]
    )


def ids(model, names):
    return dict(zip(names, model.predict(np.array([PLACES[name] for name in names])).tolist(), strict=True))


def test_ids_survive_drift_and_a_change_of_sizes():
    first = dkselect.fit(night("abcd"), 4)
    second = dkselect.fit(night("dcba", shift=1.0), 4, init=first)
    assert ids(second, "abcd") == ids(first, "abcd") != ids(dkselect.fit(night("dcba"), 4), "abcd")
    assert (second.mapping.kept, second.mapping.new, second.mapping.retired) == ([0, 1, 2, 3], [], [])
    assert second.mapping.moved == pytest.approx([2**0.5] * 4, abs=0.15)


def test_a_retired_id_is_never_given_again(tmp_path):
    first = dkselect.fit(night("abcd"), 4)
    assert ids(first, "a") == {"a": 3}
    dkselect.fit(night("bcd"), 3, init=first).save(tmp_path / "second")
    second = dkselect.load(tmp_path / "second")
    assert second.mapping.retired == [3]
    third = dkselect.fit(night("bcde"), 4, init=second)
    assert ids(third, "bcde") == ids(first, "bcd") | {"e": 4}
    assert (third.cluster_ids.tolist(), third.mapping.new) == ([0, 1, 2, 4], [4])
    assert third.sizes.tolist() == [180, 140, 100, 220]


@pytest.mark.parametrize("newcomer", "ef")
def test_a_stranger_does_not_inherit_a_vanished_clusters_id(newcomer):
    first = dkselect.fit(night("abcd"), 4)
    names = "bcd" + newcomer
    second = dkselect.select_k(night(names), range(1, 8), criterion="calinski_harabasz", init=first)
    assert ids(second.model, names) == ids(first, "bcd") | {newcomer: 4}
    assert second.to_dict()["mapping"]["retired"] == [3]
    for index, center in enumerate(second.model.centers):
        np.testing.assert_allclose(second.model.portrait.projection.centers[index], center)
        assert (
            second.model.portrait.projection.counts[
                second.model.portrait.projection.cells[:, 2] == index
            ].sum()
            == second.model.sizes[index]
        )


def test_features_and_scaling_follow_the_earlier_model():
    table = pd.DataFrame(night("abe"), columns=["x", "y"])
    first = dkselect.fit(table, 3, scale="none")
    second = dkselect.fit(table[["y", "x"]].assign(extra=1.5), 3, init=first)
    assert second.feature_names == ("x", "y")
    assert second.sse == pytest.approx(first.sse)
    np.testing.assert_array_equal(second.predict(table), first.predict(table))
    with pytest.raises(dkselect.DataError):
        dkselect.fit(table, 3, init=first, features=["x"])
