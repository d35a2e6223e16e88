"""A pytest plugin that provides the virtual PC."""

import os
from types import ModuleType

import pytest

import tests.rig


@pytest.fixture(scope="session")
def rig() -> ModuleType:
    """The `tests.rig` module, built."""
    try:
        tests.rig.build()
    except tests.rig.BuildError as error:
        reason = f"the virtual PC cannot be built: {error}"
        if os.environ.get("CI"):  # a skip there would pass the run with no GPU test in it
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return tests.rig
