import os

import pytest
from support import in_memory

from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.search.searcher import Searcher

LONG_AGO = 1_600_000_000


@pytest.fixture
def mount():
    return in_memory


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def folder(root):
    """Writes files, dated long ago, and gives the tree over them."""

    def write(files, **options):
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            os.utime(path, (LONG_AGO, LONG_AGO))
        return Tree(Workspace.on_disk(root, **options), {})

    return write


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def searcher(cache):
    return Searcher(cache)


@pytest.fixture
def paths(searcher):
    return lambda *args, **kwargs: [hit.path for hit in searcher.search(*args, **kwargs)]
