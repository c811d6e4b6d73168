import re
import sys
import tomllib
import types
from pathlib import Path

import pytest

from jitney.graphs.agent.loop import agent_graph
from jitney.orchestrator.cli import jitney

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
RELEASED = ROOT / "tests/release/manual.md"
BLOCKS = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in [*PAGES, RELEASED]
    for number, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()), 1)
]


@pytest.mark.parametrize("code", BLOCKS)
def test_python_blocks_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    exec(code, vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_manual_names_every_command_flag_and_page():
    manual = "".join(page.read_text() for page in PAGES)
    for name in jitney.list_commands(None):
        flags = [o for p in jitney.get_command(None, name).params for o in p.opts if o[0] == "-"]
        assert [words for words in (f"jitney {name}", *flags) if words not in manual] == []
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text()] == []


def test_each_guide_has_an_example_that_runs():
    table = re.search(r"(?s)\| Guide \|.*?\n\n", PAGES[0].read_text())[0]
    guides = re.findall(r"\((docs/.*?)\)", table)

    assert guides
    assert [guide for guide in guides if "```python" not in (ROOT / guide).read_text()] == []


def test_the_architecture_names_real_files():
    names = re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs/architecture.md").read_text())
    folders = ("agents", "graphs", "memory_store", "orchestrator", "src", "tests")
    paths = [path for folder in folders for path in (ROOT / folder, *(ROOT / folder).rglob("*"))]
    listing = "".join(f"{path}{'/' if path.is_dir() else ''}\n" for path in paths)

    assert [name for name in names if f"/{name}\n" not in listing] == []


def test_the_readme_names_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    table = re.search(r"(?s)\| Extra \|.*?\n\n", PAGES[0].read_text())[0]
    named = {name for cell in re.findall(r"(?m)^\| (`.*?) \|", table) for name in cell.split(", ")}

    assert named == {f"`{extra}`" for extra in extras.keys() - {"all", "dev"}}


def test_the_diagram_is_the_real_graph():
    drawn = agent_graph().get_graph().draw_mermaid(with_styles=False)

    assert drawn in (ROOT / "docs/architecture.md").read_text()
