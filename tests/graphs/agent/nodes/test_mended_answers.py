"""What is left of an answer after its turn to mend citations."""

import pytest

from jitney import Agent, ScriptedModel

call = ScriptedModel.call


WARNING = "Back up the database before you migrate."
DRAFT = f"The limit is one (a.py:1). {WARNING} Also y is two (a.py:9)."
MARKED = DRAFT.replace("a.py:9", "a.py:9 [unverified: no such line]")
SORRY = "Sorry, I cited the wrong line there: the right citation for y is a.py:2."
MENDED = DRAFT.replace("a.py:9", "a.py:2")
SHORTER = MENDED.replace(f" {WARNING}", "")


def answer(runtime, tmp_path, replies, **options):
    (folder := tmp_path / "app").mkdir()
    (folder / "a.py").write_text("x=1\ny=2\n")
    model = ScriptedModel([call("read", path="a.py"), *replies])
    return runtime.run(Agent(model=model, **options), "Look.", dir=folder).answer


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (SORRY, f"{MARKED}\n\n{SORRY}"),
        (MENDED, MENDED),
        (MENDED.replace("Also y", "So y also"),) * 2,
        (DRAFT.replace(" (a.py:9)", ""),) * 2,
        (SHORTER, f"{SHORTER}\n\n{WARNING}"),
        ("Done.", MARKED),
    ],
)
def test_no_part_of_the_answer_is_lost_or_doubled(runtime, tmp_path, reply, expected):
    assert answer(runtime, tmp_path, [DRAFT, reply]) == expected
