"""From parsed flags to a job, and from its outcome to the terminal."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from dkselect import jobs
from dkselect.cli import display
from dkselect.cli.messages import Messages
from dkselect.core.options import INITS
from dkselect.errors import GateError, OptionError
from dkselect.jobs.outcome import Outcome
from dkselect.results.loading import load, model_of

_JOBS: dict[str, Callable[..., Outcome]] = {
    "select": jobs.select,
    "fit": jobs.fit,
    "predict": jobs.predict,
    "describe": jobs.describe,
    "convert": jobs.convert,
}


def run(arguments: dict[str, Any], messages: Messages) -> None:
    """Carry out a parsed command line. A flag that is left at the end is an argument of the job."""
    messages.arguments = arguments
    if "storage_options" in arguments:
        arguments["storage_options"] = _read_storage_options(arguments["storage_options"])
    given, stored = dict(arguments), partial(load, storage_options=arguments.get("storage_options"))
    command, as_json = given.pop("command"), given.pop("json", False)
    if command == "show":
        result = stored(given["run"])
        return display.result(model_of(result, given["k"]) if "k" in given else result, messages, as_json)

    if len(given["data"]) == 1:
        (given["data"],) = given["data"]
    given.setdefault("progress", not given.pop("quiet", False))
    if "init_k" in given:
        if given.get("init", INITS[0]) in INITS or given["init"].endswith(".npy"):
            raise OptionError("--init-k has no effect without --init RUN.")
        given["init"] = model_of(stored(given["init"]), given.pop("init_k"))
    cluster = {name: given.pop(name) for name in ("scheduler", "scheduler_file", "workers") if name in given}
    try:
        with ExitStack() as held:
            if cluster:
                from dkselect.passes.cluster.connection import connect

                given["client"] = held.enter_context(
                    connect(**cluster, memory_limit=given.get("memory_limit"))
                )
            outcome = _JOBS[command](**given)
    except GateError as failure:
        display.outcome(failure.outcome, messages, as_json)
        raise
    return display.outcome(outcome, messages, as_json)


def _read_storage_options(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            options = json.load(file)
    except (OSError, ValueError):
        options = None
    if not isinstance(options, dict):
        # The argument isn't quoted back, since it may be the secret itself.
        raise OptionError("--storage-options must be the path of a readable file that holds one JSON object.")
    return options
