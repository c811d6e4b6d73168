import asyncio

import pytest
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
def make(root):
    """Write files into the workspace, and give the tools over it."""

    def make(files=(), hosts=(), skills=(), **options):
        for path, content in dict(files).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
        mounts = {"/notes": in_memory(), "/history": in_memory()}
        mounts |= {f"/skills/{name}": Workspace.on_disk(at) for name, at in dict(skills).items()}
        return Tools(Tree(Workspace.on_disk(root, **options), mounts, hosts))

    return make
