"""Every Python snippet of the docs runs, without a warning, and prints what its comments say."""

import re
from pathlib import Path

import pytest
import zarr

import dkselect

ROOT = Path(__file__).parents[2]
SNIPPETS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [page for page in SNIPPETS if SNIPPETS[page]])
def test_the_snippets_of_a_page_run_in_order(page, blobs, tmp_path, monkeypatch, capsys):
    # The pages speak of "features.zarr", which has seven groups, and of a finished run.
    monkeypatch.chdir(tmp_path)
    zarr.create_array("features.zarr", data=blobs(2100, 8, 7)[0])
    if page == "format.md":
        dkselect.select_k("features.zarr").save("run")

    names = {}
    for code in SNIPPETS[page]:
        if "BashOperator" not in code:
            exec(compile(code, page, "exec"), names)
            printed = capsys.readouterr().out
            for promised in re.findall(r"^print\(.*\) +# (.*)", code, re.MULTILINE):
                assert promised in printed.splitlines()
