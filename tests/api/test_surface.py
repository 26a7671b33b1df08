"""What editors, type checkers and `help` see."""

import ast
import inspect
import pickle
from dataclasses import fields
from itertools import pairwise

import numpy as np
import pytest

import dkselect
from dkselect import jobs
from dkselect.core import keywords
from dkselect.core.options import Options
from dkselect.jobs.outcome import Outcome
from dkselect.results.labelling import Labelling
from dkselect.results.model import IdMapping
from dkselect.results.result import Result

PUBLIC = [
    *(getattr(dkselect, name) for name in dkselect.__all__),
    *(dkselect.KMeans, Result, Labelling, IdMapping, Outcome, keywords),
]


def test_every_option_is_typed():
    assert {field.name for field in fields(Options)} == {"criterion", *keywords.FitOptions.__annotations__}
    for function in (dkselect.select_k, dkselect.fit, dkselect.convert, dkselect.Model.predict, jobs.select):
        assert "keywords." in str(inspect.signature(function).parameters["options"].annotation)


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_every_public_name_and_attribute_has_a_docstring(thing):
    top = ast.parse(inspect.getsource(thing))
    for scope in [top, *(node for node in top.body if isinstance(node, ast.ClassDef))]:
        for node, following in pairwise([*scope.body, None]):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                assert ast.get_docstring(node), node.name
            elif isinstance(node, ast.AnnAssign):
                assert isinstance(following, ast.Expr), node.target.id


def test_the_arrays_of_a_result_are_read_only(blobs, tmp_path):
    first = dkselect.select_k(blobs(300, 2, 3)[0], range(1, 5))
    first.save(tmp_path / "run")
    for result in (first, pickle.loads(pickle.dumps(first)), dkselect.load(tmp_path / "run")):
        model = result.model
        for array in (result.ks, result.sse, result.f, model.centers, model.sizes, model.cluster_ids):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1
    given = np.eye(2)
    dkselect.fit(blobs(300, 2, 3)[0], 2, init=given, max_iter=0)
    assert given.flags.writeable
