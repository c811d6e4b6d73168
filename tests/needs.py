"""Real programs that some tests need. Without one, a test is skipped; in CI that is a failure."""

import atexit
import importlib.util
import os
import shutil
from contextlib import ExitStack

import pytest

servers = ExitStack()
"""Those that the whole process shares."""
atexit.register(servers.close)


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    """The path of a program on the PATH."""
    return shutil.which(name) or missing(f"{name} is not on the PATH; .ci/run installs it")


def package(name):
    if not importlib.util.find_spec(name):
        missing(f"{name} is not installed; the dev extra has it")
