import os
import shutil

import pytest

from jitney.agents.files.tree import Tree
from jitney.errors import ToolError

EVERYWHERE = True

KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "TOKENabc" * 8 + "\n-----END RSA PRIVATE KEY-----\n"
SECRETS = {
    ".env": "TOKEN",
    "app/.env.local": "TOKEN",
    "prod.env": "TOKEN",
    ".git/config": "TOKEN",
    "deploy/id_ed25519": "TOKEN",
    "server.pem": KEY,
    "account.json": '{"private_key": "' + KEY.replace("\n", "\\n") + '"}',
    "node_modules/x/.env": "TOKEN",
}


def walked(tools, folder=""):
    return [file.path for file in tools.workspace.walk(folder)]


def test_spellings_resolve(make, root):
    tools = make({"src/app.py": "x", "app/[...slug]/page.tsx": "x", "cafe\u0301/a.txt": "x"})
    for path in ("src\\app.py", "./src/../src/app.py", str(root / "src/app.py")):
        assert tools.tree.locate(path)[1:] == ("src/app.py", "")
    assert tools("ls", path="./src/").startswith("src/app.py 1B 1 line ")
    assert tools("grep", pattern="x", path="app/[...slug]") == "app/[...slug]/page.tsx:1:x"
    assert tools("ls", pattern="app/[...slug]/*").startswith("app/[...slug]/page.tsx")
    assert tools("read", path="caf\u00e9/a.txt") == "1\tx"
    assert tools.tree.locate("\\notes\\")[1:] == ("", "/notes/")


@pytest.mark.parametrize("storage", ["folder"])  # the others take no such name
def test_an_unprintable_name_can_be_read_as_it_is_shown(make, storage):
    tools = make({os.fsdecode(b"caf\xe9\n.txt"): "x"})
    assert tools("grep", pattern="x") == "caf\ufffd\ufffd.txt:1:x"
    assert tools("read", path="caf\ufffd\ufffd.txt") == "1\tx"


def test_a_missing_path_gives_near_names(make):
    tools = make({"src/core/models.py": "x"})
    tools("write", path="/notes/plan.md", text="x")
    assert "Near names: src/core/models.py" in tools.error("read", path="core/Model.py")
    assert "Near names: src/core" in tools.error("ls", path="src/cor")
    assert "Near names: /notes/plan.md" in tools.error("grep", pattern="x", path="/notes/plans.md")
    assert "Did you mean /notes/plan.md?" in tools.error("read", path="notes/plan.md")


@pytest.mark.parametrize("path", ["a\0b", "\ud800", "a" * 300, "a/" * 900, "a.txt/b", "/notes/\0"])
def test_an_impossible_path_is_an_error(make, path):
    tools = make({"a.txt": "x"}, writable=True)
    assert tools.error("read", path=path)
    assert tools.error("write", path=path, text="x")


def test_links_inside_resolve_and_cycles_end(make, root):
    tools = make({"real/a.txt": "word"})
    (root / "alias").symlink_to("real")
    (root / "real/up").symlink_to("..")
    (root / "loop").symlink_to("loop")
    assert walked(tools) == walked(tools, "alias") == ["real/a.txt"]
    assert tools("grep", pattern="word") == "real/a.txt:1:word"
    assert tools("grep", pattern="word", path="alias") == "real/a.txt:1:word"
    assert tools.tree.locate("alias/up/alias/a.txt")[1:] == ("real/a.txt", "")
    assert "alias -> real\nloop (a link that cannot be followed)" in tools("ls")
    assert "does not exist" in tools.error("read", path="loop")


@pytest.mark.parametrize(
    "path",
    ["../root2/a", "..\\root2\\a", "out/a", "file", "dangling", "loop/../out/a", "{}/a"],
)
def test_nothing_leads_outside(make, root, path):
    (outside := root.parent / "root2").mkdir()
    (outside / "a").write_text("word")
    for link, target in {"out": "", "file": "a", "dangling": "new", "loop": root / "loop"}.items():
        (root / link).symlink_to(outside / target)
    tools = make(writable=True)
    path = path.format(outside)
    assert "outside the workspace" in tools.error("read", path=path)
    assert "outside the workspace" in tools.error("ls", path=path)
    assert "outside the workspace" in tools.error("write", path=path, text="x")
    assert tools("grep", pattern="word").startswith("No matches.")
    assert [file.read_text() for file in outside.iterdir()] == ["word"]


def test_secrets_are_withheld_from_every_tool(make, root):
    header = 'HEADER = "-----BEGIN PRIVATE KEY-----"'
    tools = make({**SECRETS, ".env.example": "NAME=", "pem.py": header}, writable=True)
    (root / "alias").symlink_to(".env")
    for path in [*SECRETS, "alias"]:
        assert "--allow secrets" in tools.error("read", path=path)
        assert "--allow secrets" in tools.error("grep", pattern="TOKEN", path=path)
        assert "--allow secrets" in tools.error("edit", path=path, old="TOKEN", new="x")
        assert "--allow secrets" in tools.error("write", path=path, text="x")
    assert "--allow secrets" in tools.error("write", path=".git/hooks/pre-commit", text="x")
    assert "TOKEN" not in tools("grep", pattern="TOKEN")
    assert tools("read", path=".env.example") == "1\tNAME="
    assert tools("read", path="pem.py") == f"1\t{header}"
    masked = {path.replace("/config", "/") for path in SECRETS}
    assert sorted(tools.workspace.withheld()) == sorted(masked)


def test_secrets_can_be_allowed(make):
    tools = make(SECRETS, secrets=True)
    assert all("TOKEN" in tools("read", path=path) for path in SECRETS)
    assert tools.workspace.withheld() == []


def test_the_store_is_invisible(make, root):
    tools = make({"st/runs/a.md": "word", "stay": "x"}, hidden=[root / "st"], writable=True)
    (root / "alias").symlink_to("st")
    assert walked(tools) == ["stay"]
    assert "st/" not in tools("ls") + tools("grep", pattern="word")
    for path in ("st", "st/runs/a.md", "alias/runs/a.md"):
        assert "does not exist" in tools.error("read", path=path)
        assert "cannot be written" in tools.error("write", path=f"{path}/b", text="x")


def test_walk_is_sorted_and_follows_nested_ignore_files(make):
    kept = ["a-b", "a.txt", "a/keep.log", "a/top", "b/build"]
    rules = {".gitignore": "*.log\r\n/top\nbuild/\n!\n[z-a]\n.*", "a/.gitignore": "!keep.log"}
    dropped = ["a/x.log", "top", "a/build/x", "b/keep.log", "mine", "node_modules/x"]
    tools = make({**dict.fromkeys(kept + dropped, ""), **rules, ".git/info/exclude": "mine"})
    assert walked(tools) == kept
    assert walked(tools, "a") == ["a/keep.log", "a/top"]
    assert "top" in walked(make({".gitignore": ".*"}))


def test_a_vanished_root_is_an_error(make, root):
    tools = make({"a": "x"}, writable=True)
    shutil.rmtree(root)
    assert "is gone" in tools.error("ls")
    assert "is gone" in tools.error("write", path="a", text="x")
    with pytest.raises(ToolError, match="is gone"):
        walked(tools)


def test_a_tree_without_a_workspace(make):
    tools = make()
    tools = type(tools)(Tree(None, tools.tree.mounts))
    tools("write", path="/notes/a", text="word")
    assert tools("grep", pattern="word") == "/notes/a:1:word"
    assert tools("ls", path="/") == "/notes/\n/history/"
    assert "no workspace" in tools.error("read", path="a")
