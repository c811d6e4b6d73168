import re

import pytest

from jitney.agents.files.rules import preload, rules_above
from jitney.agents.files.skills import MAX_INDEX_BYTES, find_skills
from jitney.agents.files.workspace import Workspace
from jitney.errors import UsageError


def test_rules_come_once_each_in_tags(make, root):
    workspace = make({"AGENTS.md": "A\r\n", "CLAUDE.md": "C", "docs/s.md": "S"}).workspace
    (outside := root.parent / "mine.md").write_text("M")
    loaded = preload(workspace, ["docs/s.md", str(root / "AGENTS.md"), str(outside)], 1000)
    assert loaded.text == "\n".join(
        f'<rules path="{path}">\n{text}\n</rules>'
        for path, text in (("AGENTS.md", "A"), ("docs/s.md", "S"), (outside, "M"))
    )
    assert loaded.warnings == []
    (root / "AGENTS.md").unlink()
    assert preload(workspace, [], 1000).text == '<rules path="CLAUDE.md">\nC\n</rules>'
    assert preload(None, [], 1000).text == ""


def test_rules_that_do_not_fit_become_a_reference(make, root):
    workspace = make({"AGENTS.md": "年" * 400, "s.md": "S"}).workspace
    loaded = preload(workspace, ["s.md"], 1000)
    assert loaded.text.startswith('<rules path="AGENTS.md">Not shown (1.2KB). Read it first.')
    assert "\nS\n" in loaded.text
    assert "AGENTS.md does not fit" in loaded.warnings[0]
    with pytest.raises(UsageError, match="move it into the workspace"):
        preload(None, [str(root / "AGENTS.md")], 1000)


@pytest.mark.parametrize("path", ["none.md", ".env", "{}/../none.md"])
def test_a_named_file_must_be_readable(make, root, path):
    with pytest.raises(UsageError, match="Cannot preload"):
        preload(make({".env": "x"}).workspace, [path.format(root)], 1000)


def test_rules_that_link_outside_are_not_loaded(make, root):
    (root.parent / "private").write_text("x")
    (root / "AGENTS.md").symlink_to(root.parent / "private")
    loaded = preload(make().workspace, [], 1000)
    assert loaded.text == ""
    assert "outside the workspace" in loaded.warnings[0]


def test_rules_above(make):
    files = ["AGENTS.md", "a/AGENTS.md", "a/CLAUDE.md", "a/b/c/CLAUDE.md", "z/AGENTS.md"]
    workspace = make(dict.fromkeys(files, "x")).workspace
    assert rules_above(workspace, "a/b/c/d.py") == ["a/AGENTS.md", "a/b/c/CLAUDE.md"]
    assert rules_above(workspace, "/notes/a/d.py") == []


def test_skills_are_an_index_and_the_rest_is_read(make, root):
    (outside := root.parent / "skills/tax").mkdir(parents=True)
    (outside / "SKILL.md").write_text("---\ndescription: >\n  File\n  taxes\n---\nSteps")
    (outside / "rates.txt").write_text("19%")
    inside = "---\r\nname: pdf\r\ndescription: Use when: forms\r\n---\r\nSteps"
    workspace = make({".claude/skills/forms/SKILL.md": inside}).workspace
    (root / ".claude/skills/linked").symlink_to(outside)
    assert find_skills(workspace, []).folders == {}
    skills = find_skills(workspace, [str(outside.parent)])
    assert skills.index.split("\n") == [
        "- tax (/skills/tax/SKILL.md): File taxes",
        "- pdf (.claude/skills/forms/SKILL.md): Use when: forms",
    ]
    tools = make(skills=skills.folders, writable=True)
    assert tools("grep", pattern="19", path="/skills/tax") == "/skills/tax/rates.txt:1:19%"
    assert tools("ls", path="/skills") == "/skills/tax/"
    assert "read-only" in tools.error("write", path="/skills/tax/a", text="x")


def test_the_index_is_bounded(make, root):
    assert find_skills(make().workspace, []).index == ""
    with pytest.raises(UsageError, match="has no skills"):
        find_skills(None, [str(root)])
    skill = f"---\ndescription: {'word ' * 99}\n---"
    workspace = make({f".agents/skills/s{n}/SKILL.md": skill for n in range(60)}).workspace
    index = find_skills(workspace, []).index
    assert len(index.encode()) <= MAX_INDEX_BYTES
    assert index.endswith("more; ls the folders above theirs]")


def test_rules_import_files_of_the_workspace(make, root):
    (root.parent / "outside.md").write_text("OUT")
    top = "See @docs/a.md. Not `@no.md`, me@no.md or @types/node.\n@../outside.md @gone.md @x.env"
    files = {"CLAUDE.md": top, "docs/a.md": r"@../CLAUDE.md @b\ c.md", "docs/b c.md": "CENTS"}
    files |= {"no.md": "NO", "x.env": "SECRET", "sub/AGENTS.md": "@../no.md"}
    workspace = make(files).workspace
    loaded = preload(workspace, [], 1000)
    assert re.findall('<rules path="(.*)">', loaded.text) == [
        "CLAUDE.md",
        "docs/a.md",
        "docs/b c.md",
    ]
    assert "CENTS" in loaded.text
    assert [text.split()[0] for text in loaded.warnings] == ["@../outside.md", "@gone.md", "@x.env"]
    assert rules_above(workspace, "sub/a.py") == ["sub/AGENTS.md", "no.md"]


def test_front_matter_that_is_not_yaml_keeps_its_description(make, caplog):
    loose = "---\nname: a\nhint: [x] y: z\ndescription: >\n  Fill in\n  forms\n---\n"
    files = {"a": loose, "b": "---\ndescription: >\nUse it\nwell\n---", "c": "No front matter"}
    tools = make({f".agents/skills/{name}/SKILL.md": text for name, text in files.items()})
    rows = find_skills(tools.workspace, []).index.split("\n")
    assert [row.partition("): ")[2] for row in rows] == ["Fill in forms", "Use it well", ""]
    assert "c/SKILL.md" in caplog.text and "b/SKILL.md" not in caplog.text


def test_a_folder_of_a_repository_keeps_its_ignore_rules(make, root):
    files = {".git/info/exclude": "*.tmp", ".gitignore": "dist/\n/pkg/built.py\n*.log\ndata/*"}
    files |= {"pkg/.gitignore": "!kept.log", "data/a.log": ""}
    names = ("a.py", "a.log", "a.tmp", "built.py", "dist/a.log", "kept.log")
    make(files | {f"pkg/{name}": "" for name in names})

    def seen(folder):
        return [file.path for file in Workspace.on_disk(root / folder).walk()]

    assert seen("pkg") == [".gitignore", "a.py", "kept.log"]
    assert seen("pkg/dist") == seen("data") == ["a.log"]
