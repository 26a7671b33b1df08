"""A real S3 server for the tests: moto's, on loopback, with dummy keys."""

import json
import logging
import secrets
from contextlib import contextmanager
from typing import Any, NamedTuple

import pytest

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


class Bucket(NamedTuple):
    """A new, empty bucket. `options` are its storage options, and `options_file` holds them as JSON."""

    url: str
    options: dict
    options_file: Any
    fs: Any


@contextmanager
def serving():
    """Starts the server in a thread, and yields the storage options that reach it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
    finally:
        server.stop()


@pytest.fixture(scope="session")
def s3_options():
    with pytest.MonkeyPatch.context() as patch:
        # Whatever a test forgets, nothing may reach for a real account or a metadata service.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with serving() as options:
            patch.setenv("AWS_ENDPOINT_URL", options["endpoint_url"])
            yield options


@pytest.fixture
def s3(s3_options, tmp_path):
    import s3fs

    fs = s3fs.S3FileSystem(**s3_options, use_listings_cache=False)
    name = f"bucket-{secrets.token_hex(4)}"
    fs.mkdir(name)
    options_file = tmp_path / "storage-options.json"
    options_file.write_text(json.dumps(s3_options))
    return Bucket(f"s3://{name}", s3_options, options_file, fs)
