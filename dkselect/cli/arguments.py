"""The commands and their flags. An option that isn't given stays absent, so each default has one home."""

import argparse
import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NoReturn

import dkselect
from dkselect.core.options import CHOICES, INITS
from dkselect.errors import OptionError

_EXIT_CODES = (
    "Exit codes: 0 done; 2 usage; 3 bad data (retrying won't help); 4 cluster or storage fault (retry); "
    "5 a gate failed; 130 and 143 interrupted."
)
_DATA = "paths, URLs or a glob: zarr, .npy, Parquet, Arrow, CSV, GeoTIFF, netCDF or HDF5"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            **settings, allow_abbrev=False, argument_default=argparse.SUPPRESS, epilog=_EXIT_CODES
        )

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See {self.prog} --help.")


def parse(words: Sequence[str]) -> dict[str, Any]:
    parser = _Parser(prog="dkselect", description="How many clusters does this data have, and what are they?")
    parser.add_argument("--version", action="version", version=f"dkselect {dkselect.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, usage: str) -> _Parser:
        usage = f"dkselect {name} {usage} [options]"
        return commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", usage=usage)

    select = command("select", "fit a range of cluster counts and choose one", "DATA --out RUN")
    select.add_argument("--k", type=_ks, help="auto (the default), or such as 1-20, 16,32,64 or 1-8,16")
    _choice(select, "criterion", "how K is chosen")
    select.add_argument("--require", choices=["clear"], help="exit 5, and write no labels, unless K is clear")
    select.add_argument(
        "--min-stability", type=float, metavar="X", help="the same, if refits agree less (0 to 1)"
    )
    _training(select)

    fit = command("fit", "fit one number of clusters", "DATA [--k K] --out RUN")
    fit.add_argument("--k", type=int, help="the number of clusters (default: as many as --init has)")
    _training(fit)

    predict = command(
        "predict", "label data with a finished run, and measure its drift", "RUN DATA --out PATH"
    )
    _stored(predict)
    predict.add_argument("data", metavar="DATA", nargs="+", help=_DATA)
    _out(predict, "PATH", "the labels: .csv, .tif or .nc; else zarr, or Parquet for a table")
    _labels(predict)
    _choice(
        predict, "missing", "rows with NaN, infinity or nodata are labelled -1, stop the run or are filled"
    )
    gate = predict.add_argument_group("gates (exit 5, and publish no labels, past the limit)").add_argument
    gate("--max-skipped-share", type=float, metavar="X", help="of rows that are invalid, 0 to 1")
    gate("--max-share-shift", type=float, metavar="X", help="of rows, from the training's cluster shares")
    gate("--max-distance-ratio", type=float, metavar="X", help="mean squared distance over the training's")
    gate("--max-feature-shift", type=float, metavar="X", help="of any mean, in the training's deviations")
    gate("--min-rows", type=int, metavar="N", help="the fewest rows that must get a label")
    _reading(predict, weights=False)
    _running(predict)

    describe = command("describe", "say what each cluster's rows are like", "RUN DATA")
    _stored(describe)
    add = describe.add_argument
    add("data", metavar="DATA", nargs="+", help=_DATA)
    add("--columns", type=_names, action="extend", metavar="A,B", help="to describe besides the features")
    _examples(add)
    add("--out", metavar="PAGE", help="also write a report with the description to this .html file")
    _overwrite(describe)
    _choice(describe, "missing", "rows with NaN, infinity or nodata are left out, stop the run or are filled")
    _reading(describe, weights=False)
    _running(describe)

    show = command("show", "print a finished run", "RUN")
    _stored(show)
    _common(show)

    convert = command("convert", "copy any input to a zarr matrix, for repeated runs", "DATA OUT.zarr")
    convert.add_argument("data", metavar="DATA", nargs="+", help=_DATA)
    convert.add_argument("out", metavar="OUT.zarr", help="the store to write")
    _overwrite(convert)
    _reading(convert, weights=True)
    _running(convert)
    return vars(parser.parse_args(words))


def _training(parser: _Parser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=_DATA)
    _out(parser, "RUN", "the run folder to write")
    parser.add_argument("--labels", metavar="PATH", help="also write each row's label there")
    _labels(parser)

    parser.add_argument(
        "--max-skipped-share", type=float, metavar="X", help="exit 5 if more rows are invalid"
    )

    group = parser.add_argument_group("fitting")
    add = group.add_argument
    add("--init", help=f"{', '.join(INITS)}; an earlier RUN, whose ids are kept; or centres in a .npy file")
    add("--init-k", type=int, metavar="K", help="which model of that RUN (default: the chosen one)")
    add("--n-init", type=int, metavar="N", help="independent starts; the lowest SSE wins")
    add("--max-iter", type=int, metavar="N", help="Lloyd steps on all rows (default: 300)")
    add("--tol", type=float, help="the relative gain in SSE below which a model stops (0.01: a quick fit)")
    add("--seed", type=int, help="(default: 0)")
    _choice(group, "scale", "auto is standard for named columns or variables, else none")
    add(
        "--transform",
        type=_steps,
        help="none (the default), auto, or such as spend=log,age=clip,plan=category",
    )
    _choice(group, "metric", "cosine compares directions only")
    _choice(group, "missing", "rows with NaN, infinity or nodata are left out, stop the run or are filled")
    add = parser.add_argument_group("describing the clusters in the report").add_argument
    add("--describe", type=_names, action="extend", metavar="A,B", help='by these columns too; "" for none')
    _examples(add)
    _reading(parser, weights=True)

    add = _running(parser).add_mutually_exclusive_group().add_argument
    add("--checkpoint", metavar="FOLDER", help="where to keep the state to resume from (default: beside RUN)")
    add("--no-checkpoint", dest="checkpoint", action="store_false", help="neither resume nor keep state")


def _examples(add: Any) -> None:
    add("--examples", type=int, metavar="N", help="show this many of the rows nearest each centre")


def _stored(parser: _Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that select or fit wrote")
    parser.add_argument("--k", type=int, help="use the model with this many clusters, not the chosen one")


def _out(parser: _Parser, metavar: str, purpose: str) -> None:
    parser.add_argument("--out", required=True, metavar=metavar, help=purpose)
    _overwrite(parser)


def _overwrite(parser: _Parser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an output that dkselect wrote")


def _labels(parser: _Parser) -> None:
    add = parser.add_argument
    add("--keep", type=_names, action="extend", metavar="COLUMN", help="columns to carry beside the label")
    add("--distance", action="store_true", help="also write each row's distance to its centre")


def _reading(parser: _Parser, *, weights: bool) -> None:
    group = parser.add_argument_group("reading the data")
    add = group.add_argument
    add("--features", type=_names, action="extend", metavar="A,B,C", help="columns or variables to use")
    add("--feature-dim", type=_dimensions, metavar="DIM", help="a cube's feature axis, or several: lat,lon")
    add("--ids", type=_names, metavar="A,B", help='the columns that labels carry as their key; "" for none')
    if weights:
        add("--weights", metavar="NAME", help="a column or variable, or the path of an array, of row weights")
    _choice(group, "absent_chunks", "what a zarr chunk that isn't there means")
    add("--sep", help="a CSV's separator")
    add("--decimal", help="a CSV's decimal mark")
    add("--encoding", help="a CSV's encoding")
    add("--skip-rows", type=int, metavar="N", help="lines to pass over at the top of a CSV")


def _running(parser: _Parser) -> Any:
    group = parser.add_argument_group("running")
    group.add_argument("--memory-limit", metavar="SIZE", help="what the run may hold, such as 4GB")
    add = group.add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster (default: threads)")
    add("--scheduler-file", metavar="FILE", help="run on the Dask cluster that wrote this file")
    add("--workers", type=int, metavar="N", help="run on N local processes")
    group.add_argument("--progress", action=argparse.BooleanOptionalAction, help="on stderr (default: on)")
    group.add_argument("--quiet", action="store_true", help="print only warnings, errors and --json")
    _common(group)
    return group


def _common(parser: Any) -> None:
    parser.add_argument(
        "--storage-options", metavar="FILE", help="a JSON file of fsspec options, such as keys"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _choice(parser: Any, name: str, purpose: str) -> None:
    choices = CHOICES[name]
    flag = "--" + name.replace("_", "-")
    parser.add_argument(flag, choices=choices, help=f"{purpose} (default: {choices[0]})")


def _ks(text: str) -> Iterator[int] | str:
    """Lazily, since a slip of the finger can ask for billions."""
    if text == "auto":
        return text
    spans = [re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part) for part in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 1-20 or a list such as 16,32,64")
    return chain(*ranges)


def _names(text: str) -> list[str]:
    """Names between commas; one that holds a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))


def _steps(text: str) -> str | dict[str, str]:
    pairs = [name.rpartition("=") for name in _names(text)]
    return {name: step for name, _, step in pairs} if pairs and all(pair[0] for pair in pairs) else text


def _dimensions(text: str) -> list[str | int]:
    return [int(name) if re.fullmatch(r"-?\d+", name) else name for name in _names(text)]
