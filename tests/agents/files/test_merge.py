import pytest

from jitney import Conflict
from jitney.agents.files import merge
from jitney.memory_store.run.edits import NEW_FILE, Edit, Version


def merged(base, ours, theirs, **options):
    old, new, current = (Version(data, NEW_FILE) for data in (base, ours, theirs))
    return merge.merged(Edit("a", old, new), current, **options).data


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_newlines_and_bytes_in_any_encoding_are_kept(newline):
    base, ours, theirs, both = (
        newline.join(lines.split())
        for lines in (b"a \xe9 c d", b"A \xe9 c d", b"a \xe9 c D", b"A \xe9 c D")
    )
    assert merged(base, ours, theirs) == both


def test_the_same_change_on_both_sides_is_made_once():
    assert merged(b"a\nb\nc\n", b"a\nnew\nb\nc\n", b"a\nnew\nb\nC\n") == b"a\nnew\nb\nC\n"


def test_neighbouring_lines_merge_only_where_they_may_touch():
    with pytest.raises(Conflict):
        merged(b"a\nb\n", b"A\nb\n", b"a\nB\n")
    assert merged(b"a\nb\n", b"A\nb\n", b"a\nB\n", may_touch=True) == b"A\nB\n"
    with pytest.raises(Conflict):
        merged(b"a\n", b"a\nb\n", b"a\nc\n", may_touch=True)


def test_changes_that_lie_very_far_apart_count_as_one(monkeypatch):
    monkeypatch.setattr(merge, "MAX_COMPARED_BYTES", 8)
    base = b"a\nb\nc\nd\ne\nf\ng\n"
    ours = base.replace(b"a", b"A").replace(b"e", b"E")
    assert merged(base, ours, base.replace(b"g", b"G")) == ours.replace(b"g", b"G")
    with pytest.raises(Conflict):
        merged(base, ours, base.replace(b"c", b"C"))
