import pytest

from tuner.engines.binary import inspect_server


@pytest.fixture(scope="session")
def engine(real_server):
    return inspect_server(str(real_server))
