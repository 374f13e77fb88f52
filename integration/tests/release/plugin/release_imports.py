"""A pytest plugin that fails a release's tests unless they import the release's own code.

It has a folder to itself, so that it can be on their `PYTHONPATH` without the rest of this checkout.
"""

from importlib import import_module
from pathlib import Path

import pytest

PACKAGES = ("tieout", "harness", "tests")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--release-folder", type=Path, help="the folder that the release was unpacked into")


@pytest.fixture(scope="session", autouse=True)
def imports_are_the_releases_own(pytestconfig: pytest.Config) -> None:
    """As a fixture, this runs in each process that runs tests, so it sees the modules that they use."""
    folder = pytestconfig.getoption("--release-folder")
    for package in PACKAGES:
        file = Path(str(import_module(package).__file__)).resolve()
        assert file.is_relative_to(folder), f"`{package}` was imported from {file}, not from the release in {folder}"
