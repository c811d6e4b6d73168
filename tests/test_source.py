"""Rules for the source that ruff cannot check."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("agents", "graphs", "orchestrator", "memory_store")
SHOWN_TO_A_MODEL = {"Grade"}
"""Pydantic would put their docstrings in the schema of a request."""


@pytest.fixture(scope="module")
def classes():
    """Each class of the source, with its file."""
    paths = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    paths += (ROOT / "src/jitney").glob("*.py")
    found = [
        (path.relative_to(ROOT), node)
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]
    assert {path.parts[0] for path, _ in found} == {*FOLDERS, "src"}
    return found


def test_no_two_classes_share_a_name(classes):
    files = defaultdict(list)
    for path, node in classes:
        files[node.name.lstrip("_")].append(path)
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_each_class_has_a_docstring(classes):
    assert {node.name for _, node in classes if not ast.get_docstring(node)} == SHOWN_TO_A_MODEL
