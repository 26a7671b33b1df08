import runpy
import sys
from pathlib import Path

import xarray as xr
from numpy.testing import assert_array_equal


def test_the_example_maps_its_five_covers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["land_cover.py", "--size", "120"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/land_cover.py"), run_name="__main__")

    out = capsys.readouterr().out
    assert all(word in out for word in ("K = 5", "water", "forest", "crops", "soil", "town", "EPSG:32633"))
    nodata = xr.open_zarr("land_cover/scene.zarr").reflectance.isnull().any("band")
    assert_array_equal(xr.open_zarr("land_cover/labels.zarr").label == -1, nodata)
    assert Path("land_cover/map.png").read_bytes().startswith(b"\x89PNG")
