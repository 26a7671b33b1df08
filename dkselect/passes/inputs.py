"""An input opened for one run: its source, its workers and its identity."""

import os
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dkselect.core.blocks import Schema
from dkselect.core.keywords import StrPath
from dkselect.core.options import Options
from dkselect.errors import DataError, OptionError
from dkselect.passes.runner import Runner
from dkselect.sources import open_source
from dkselect.sources.base import Run, Source
from dkselect.sources.behind import stores_behind
from dkselect.sources.finding import paths_of
from dkselect.storage import files
from dkselect.storage.identity import check_apart, identify
from dkselect.storage.location import Location
from dkselect.storage.output import Output


@dataclass(frozen=True)
class Input:
    """path: without credentials, or None for an object.

    identity: a digest of the files as they were when opened, or None if the data isn't in files.
    stores: the files and folders behind an object, which no output may overlap.
    """

    source: Source
    runner: Runner
    options: Options
    path: str | None
    identity: str | None
    stores: tuple[str, ...]

    def writing(self, stage: str, output: Output) -> Run:
        """For parts that write into the draft of `output`."""
        self.runner.check_fits(self.source)
        run = partial(self.runner.reduce, stage, task_bytes=self.source.task_bytes)
        if not self.runner.remote:
            return run
        write = partial(_write_if_shared, output.marker(), str(output.place))
        return lambda parts: run(replace(parts, read=partial(write, parts.read)))

    def check_unchanged(self) -> None:
        if self.identity is not None and identify(self.source.locations) != self.identity:
            raise DataError(f"{self.source.name} changed during the run. Run again once it is at rest.")


def _write_if_shared(marker: Location, name: str, write: Callable[..., Any], *arguments: Any) -> Any:
    """A worker would otherwise make the folder on a disk of its own, and leave the real one empty."""
    if files.read(marker) is None:
        raise DataError(f"A worker cannot see {name}. Write to a disk or an object store that all share.")
    return write(*arguments)


@contextmanager
def opened(
    data: Any, options: Options, expected: Schema | None = None, outputs: Collection[Location] = ()
) -> Generator[Input, None, None]:
    """Open `data`, refusing it if any of `outputs` overlaps it."""
    # Opening a CSV reads it, so an identity taken afterwards could be that of a later file.
    path = path_of(data)
    file = (Location.of(data),) if path is not None and os.path.isfile(path) else None
    before = identify(file or ())
    stores = [*stores_behind(data), *stores_behind(options.weights)]
    for output in outputs:
        check_apart(output, stores)
    with Runner(options) as runner:
        source = source_of(data, options, runner, expected)
        for output in outputs:
            check_apart(output, source.locations)
        identity = before if source.locations == file else identify(source.locations)
        names = tuple(map(str, stores if path else [*stores, *source.locations]))
        yield Input(source, runner, options, path, identity, names)


def source_of(data: Any, options: Options, runner: Runner, expected: Schema | None) -> Source:
    source = open_source(data, options, runner.context, expected)
    asked, used = options.features, source.schema.features
    if expected is not None and asked and used and set(map(str, asked)) != set(used):
        raise DataError(
            f"features names {list(asked)}, but the model was fitted on {list(used)}. Leave it out."
        )
    return source


def output_for(data: Any, path: StrPath, storage_options: Mapping[str, Any] | None) -> Location:
    """`path` as a place to write. What can be refused before `data` is opened is refused here."""
    if not os.fspath(path):
        raise OptionError("The output path is empty.")
    output = Location.of(path, storage_options)
    check_apart(output, map(Location.of, paths_of(data)))
    return output


def path_of(data: Any) -> str | None:
    return str(Location.of(data)) if isinstance(data, str | os.PathLike) else None
