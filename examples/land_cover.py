"""From a four-band raster to a land-cover map.

python examples/land_cover.py [--size 1500]
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy import ndimage

import dkselect

BANDS = ["blue", "green", "red", "nir"]
# Made-up reflectances, in the order of BANDS.
COVERS = {
    "water": [0.06, 0.07, 0.04, 0.02],
    "forest": [0.02, 0.06, 0.03, 0.32],
    "crops": [0.06, 0.15, 0.08, 0.48],
    "soil": [0.12, 0.18, 0.26, 0.31],
    "town": [0.21, 0.21, 0.22, 0.19],
}


def write_scene(path, size):
    """A scene as satellite products keep it: tiled, packed into int16, with nodata beyond the swath."""
    rng = np.random.default_rng(0)

    def terrain(cells):
        return ndimage.zoom(rng.normal(size=(cells, cells)), size / cells)

    height = terrain(8) + 0.25 * terrain(40)
    cover = np.select([height < -0.8, terrain(12) > 1.1, height > 0.5, terrain(25) > 0.4], [0, 4, 1, 3], 2)
    values = np.array(list(COVERS.values())).T[:, cover] + rng.normal(0, 0.012, (len(BANDS), size, size))
    values[:, np.add.outer(np.arange(size), 2 * np.arange(size)) < 0.6 * size] = np.nan

    metres = 10.0 * np.arange(size)
    scene = xr.DataArray(
        values,
        dims=("band", "y", "x"),
        coords={
            "band": np.array(BANDS, object),
            "y": 5_400_000 - metres,
            "x": 500_000 + metres,
            "spatial_ref": ((), 0, {"spatial_ref": "EPSG:32633"}),
        },
        attrs={"grid_mapping": "spatial_ref"},
        name="reflectance",
    )
    packing = {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -9999, "chunks": (1, 512, 512)}
    scene.to_zarr(path, mode="w", zarr_format=2, encoding={"reflectance": packing})


def draw(scene, labels, names, path):
    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    scene.sel(band=["red", "green", "blue"]).plot.imshow(ax=left, vmin=0, vmax=0.3)
    colours = {"water": "#3b78b5", "forest": "#1d5c34", "crops": "#a6cf62", "soil": "#c49a62", "town": "#777"}
    palette = ListedColormap([colours[name] for name in names])
    image = labels.where(labels >= 0).plot.imshow(
        ax=right, cmap=palette, vmin=-0.5, vmax=len(names) - 0.5, add_colorbar=False, interpolation="nearest"
    )
    figure.colorbar(image).set_ticks(range(len(names)), labels=names)
    left.set(title="Scene", aspect="equal", xlabel="easting (m)", ylabel="northing (m)")
    right.set(title="Clusters", aspect="equal", xlabel="easting (m)", ylabel="")
    left.ticklabel_format(style="plain", useOffset=False)
    for axes in (left, right):
        axes.locator_params(nbins=4)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1500, help="pixels along each side")
    folder = Path("land_cover")
    scene, labels = folder / "scene.zarr", folder / "labels.zarr"
    write_scene(scene, parser.parse_args().size)

    result = dkselect.select_k(scene, k=range(1, 11))
    result.model.write_labels(scene, labels, overwrite=True)

    # Clusters come without names: give each that of the nearest known spectrum.
    spectra = np.array(list(COVERS.values()))
    names = [
        list(COVERS)[np.linalg.norm(spectra - center, axis=1).argmin()] for center in result.model.centers
    ]
    print(f"K = {result.k} ({result.status}); {result.n_skipped:,} pixels of nodata")
    for number, (name, size) in enumerate(zip(names, result.model.sizes, strict=True)):
        print(f"  {number}  {name:<7}{size / result.n_rows:6.1%}")

    label = xr.open_zarr(labels).label
    draw(xr.open_zarr(scene).reflectance, label, names, folder / "map.png")
    print(f"Wrote {labels} ({label.spatial_ref.attrs['spatial_ref']}) and {folder / 'map.png'}")


if __name__ == "__main__":
    main()
