from itertools import pairwise
from random import Random

import pytest

from jitney import Conflict
from jitney.agents.files import hunks, merge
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
    monkeypatch.setattr(hunks, "MAX_LINES", 4)
    base = b"a\nb\nc\nd\ne\nf\ng\n"
    ours = base.replace(b"a", b"A").replace(b"e", b"E")
    assert merged(base, ours, base.replace(b"g", b"G")) == ours.replace(b"g", b"G")
    with pytest.raises(Conflict):
        merged(base, ours, base.replace(b"c", b"C"))


def test_a_change_among_repeated_lines_that_both_sides_made_is_not_made_twice():
    base = b"top\n1\n\nx\n\n2\n3\n4\nend\n"
    for ours in (base.replace(b"x\n", b"x\n\nx\n"), base.replace(b"1\n", b"1\n\nnew\n")):
        theirs = ours.replace(b"top", b"TOP").replace(b"end", b"END")
        assert merged(base, ours, theirs) == merged(base, theirs, ours) == theirs


@pytest.mark.parametrize("period", [7, 150, 40_000])
def test_a_long_file_with_changes_all_over_is_merged(period):
    base = [b"%d\n" % (at % period) for at in range(40_000)]
    ours = [b"ours\n" if at % 10 == 0 else line for at, line in enumerate(base)]
    theirs, both = (
        [b"theirs\n" if at % 10 == 5 else line for at, line in enumerate(side)]
        for side in (base, ours)
    )
    assert merged(*map(b"".join, (base, ours, theirs))) == b"".join(both)


@pytest.mark.parametrize("exact_pairs", [0, hunks.EXACT_PAIRS])
def test_hunks_lead_from_any_text_to_any_other(monkeypatch, exact_pairs):
    monkeypatch.setattr(hunks, "EXACT_PAIRS", exact_pairs)
    random = Random(0)
    for _ in range(2_000):
        old, new = (random.choices("abc", k=random.randrange(12)) for _ in range(2))
        found = hunks.hunks(old, new)
        assert all(first.end < second.start for first, second in pairwise(found))
        for start, end, new_start, new_end in reversed(found):
            old[start:end] = new[new_start:new_end]
        assert old == new
