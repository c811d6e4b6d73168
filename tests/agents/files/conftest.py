import asyncio
import inspect

import pytest
import workspaces
from support import in_memory

from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.files import file_tools
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError


class Tools:
    """The file tools as an agent calls them."""

    def __init__(self, tree):
        self.tree = tree
        self.workspace = tree.workspace
        self.by_name = {tool.name: tool for tool in file_tools(tree)}

    def start(self, name, **arguments):
        return self.by_name[name].run(arguments, ToolContext("run", "agent", "key"))

    def output(self, name, **arguments):
        return asyncio.run(self.start(name, **arguments))

    def __call__(self, name, **arguments):
        return self.output(name, **arguments).text

    def error(self, name, **arguments):
        with pytest.raises(ToolError) as caught:
            self(name, **arguments)
        return str(caught.value)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def storage():
    return "folder"


@pytest.fixture
def place(storage, root, request):
    return workspaces.of_kind(storage, root, request)


def pytest_generate_tests(metafunc):
    """In a module that sets EVERYWHERE, a test that needs no `root` runs on each kind."""
    names = inspect.signature(metafunc.function).parameters
    is_portable = "place" in metafunc.fixturenames and not {"root", "storage"} & names.keys()
    if is_portable and getattr(metafunc.module, "EVERYWHERE", False):
        metafunc.parametrize("storage", workspaces.KINDS)


@pytest.fixture
def make(place):
    """Write files into the workspace, and give the tools over it."""

    def make(files=(), hosts=(), skills=(), **options):
        place.fill(dict(files))
        mounts = {"/notes": in_memory(), "/history": in_memory()}
        mounts |= {f"/skills/{name}": Workspace.on_disk(at) for name, at in dict(skills).items()}
        return Tools(Tree(place.workspace(**options), mounts, hosts))

    return make
