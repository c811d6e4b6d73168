import postgres_server
import pytest
from support import own_cache

from jitney import Runtime


@pytest.fixture(params=["folder", "postgres"])
def anywhere(request, tmp_path, monkeypatch):
    """A runtime on each kind of store."""
    own_cache(monkeypatch, tmp_path / "cache")
    is_folder = request.param == "folder"
    store = tmp_path / "store" if is_folder else postgres_server.shared().clean_database()
    with Runtime(store) as runtime:
        yield runtime
