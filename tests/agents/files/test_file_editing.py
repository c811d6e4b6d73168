import asyncio
import errno
import os

import pytest

EVERYWHERE = True


def test_the_workspace_is_read_only_by_default(make, root):
    tools = make({"a": "x"})
    assert "--allow write" in tools.error("write", path="b", text="y")
    assert "--allow write" in tools.error("edit", path="a", old="x", new="y")
    assert [file.read_text() for file in root.iterdir()] == ["x"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\nc\r\nd", b"a\r\nB\r\n+\r\nC\r\nd"),
        (b"a\nb\r\nc\nd\r\n", b"a\nB\r\n+\r\nC\nd\r\n"),
        (b"a\rb\rc", b"a\rB\r+\rC"),
    ],
)
def test_lines_as_read_showed_them_apply_and_newlines_stay(make, root, before, after):
    tools = make({"a": before}, writable=True)
    assert tools("edit", path="a", old="b\nc", new="B\n+\nC") == "Edited a at line 2."
    assert (root / "a").read_bytes() == after


def test_write_makes_folders_and_keeps_a_files_form(make, root):
    tools = make({"run.bat": "old\r\n".encode("utf-16")}, writable=True)
    (root / "run.bat").chmod(0o751)
    (root / "alias").symlink_to("run.bat")
    assert tools("write", path="new\\a.txt", text="é\n") == "Wrote new/a.txt (1 lines, 3B)."
    tools("write", path="alias", text="new\n")
    assert (root / "new/a.txt").read_bytes() == "é\n".encode()
    assert (root / "run.bat").read_bytes() == "new\r\n".encode("utf-16")
    assert (root / "run.bat").stat().st_mode & 0o777 == 0o751


def test_a_character_with_two_codes_keeps_its_own(make, root):
    data = "これは日本語の文章です。".encode("cp932") + b"\x87\x90 old"
    make({"a": data}, writable=True)("edit", path="a", old="old", new="new")
    assert (root / "a").read_bytes() == data.replace(b"old", b"new")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = 1", "", "first at lines 2 and 3"),
        ("1\tcafé", "", "line numbers"),
        ("café  x", "", "white space"),
        ("tea", "", "Read the file again"),
        ("", "", "old is empty"),
        ("café", "年", "cp1252, which has no '年'"),
    ],
)
def test_a_failed_edit_says_why_and_changes_nothing(make, root, old, new, message):
    data = "# coding: cp1252, café\nx = 1\nx = 1\n".encode("cp1252")
    assert message in make({"a": data}, writable=True).error("edit", path="a", old=old, new=new)
    assert (root / "a").read_bytes() == data


def test_a_full_disk_leaves_the_old_file(make, root, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in make({"a": "x"}, writable=True).error("write", path="a", text="y")
    assert [file.read_text() for file in root.iterdir()] == ["x"]


@pytest.mark.parametrize("path", ["a.txt", "/notes/a.txt"])
def test_edits_at_once_all_land(make, path):
    tools = make(writable=True)
    tools("write", path=path, text="".join(f"<{n}>" for n in range(20)))

    async def edit_all():
        edits = (tools.start("edit", path=path, old=f"<{n}>", new=f"[{n}]") for n in range(20))
        await asyncio.gather(*edits)

    asyncio.run(edit_all())
    assert tools.tree.text(path) == "".join(f"[{n}]" for n in range(20))


@pytest.mark.parametrize(
    "path", ["/notes", "/notes/a/", "/notes/../history/a", "/notes/\udce9", "/notes/" + "年" * 99]
)
def test_bad_names_in_a_mount_are_refused(make, path):
    tools = make()
    assert tools.error("write", path=path, text="x")
    assert not any(mount.source.texts for mount in tools.tree.mounts.values())


def test_documents_and_binaries_are_not_overwritten(make):
    tools = make({"a.docx": "x", "blob": bytes(99)}, writable=True)
    assert "not a plain text file" in tools.error("edit", path="a.docx", old="x", new="y")
    assert "not a plain text file" in tools.error("write", path="new.pdf", text="y")
    assert "binary" in tools.error("write", path="blob", text="y")


def test_a_file_cannot_become_a_folder_too(make, place):
    tools = make({"a/b": "x"}, writable=True)
    assert "a/b is a file" in tools.error("write", path="a/b/c/d", text="y")
    assert "a is a folder" in tools.error("write", path="a", text="y")
    assert place.contents() == {"a/b": b"x"}


@pytest.mark.parametrize("path", ["a b.txt", "50%.txt", "a%20b", "x#1?.txt", "年/é+&[c]~.txt"])
def test_a_file_keeps_its_name_whatever_signs_it_has(make, place, path):
    tools = make({path: "old"}, writable=True)
    tools("edit", path=path, old="old", new="new")
    tools("write", path=f"new/{path}", text="new")
    assert tools("grep", pattern="new").count(f"{path}:1:new") == 2
    assert place.contents() == {path: b"new", f"new/{path}": b"new"}


def test_old_matches_in_either_unicode_form(make, place):
    tools = make({"a": "cafe\u0301, th\xe9"}, writable=True)
    tools("edit", path="a", old="caf\xe9", new="coffee")
    tools("edit", path="a", old="the\u0301", new="tea")
    assert place.contents() == {"a": b"coffee, tea"}
