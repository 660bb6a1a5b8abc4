from contextlib import ExitStack

import pytest

import postgres
from harness import serve


def pytest_addoption(parser):
    parser.addoption("--nextid", required=True, help="the server to test")


@pytest.fixture(params=[None, "s3cret"], ids=["open", "password"])
def password(request):
    return request.param


@pytest.fixture
def start(pytestconfig, tmp_path_factory, password):
    """Starts nodes that last until the test ends."""
    nextid = pytestconfig.getoption("nextid")
    with ExitStack() as nodes:
        yield lambda *args, **options: nodes.enter_context(
            serve(nextid, tmp_path_factory.mktemp("node"), password, *args, **options)
        )


@pytest.fixture
def node(start):
    return start()


@pytest.fixture(scope="session")
def database():
    with postgres.serve() as server:
        yield server


@pytest.fixture
def store(database):
    """The URL of an empty database, for nodes to share."""
    database.clear()
    return database.url
