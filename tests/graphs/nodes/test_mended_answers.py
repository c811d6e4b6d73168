"""What is left of an answer after its turn to mend citations."""

import pytest
from pydantic import BaseModel, Field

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


def test_a_typed_answer_has_marks_in_its_prose_and_still_fits(runtime, tmp_path):
    class Result(BaseModel):
        why: str
        where: str
        short: str = Field(max_length=12)

    given = Result(why="see a.py:99", where="a.py:99", short="see a.py:99")
    result = answer(runtime, tmp_path, [given.model_dump_json()] * 2, output=Result)
    assert result == given.model_copy(update={"why": "see a.py:99 [unverified: no such line]"})
