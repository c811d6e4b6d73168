"""Whether an answer is right: by rule, or as a model judges it."""

import json
import re
import unicodedata

from pydantic import BaseModel

from jitney.agents.agent import Agent
from jitney.agents.models.model import ModelLike
from jitney.agents.prompts import prompt
from jitney.agents.settings import Compression, Limits
from jitney.orchestrator.evaluation.questions import Question
from jitney.orchestrator.evaluation.settings import WHOLE_WINDOW

_ANSWER_LINE = re.compile(r"^[#> \t]*(\*\*)?(?:final )?answer(\*\*)?:(\*\*)?", re.I | re.M)
_WRAPPED = re.compile(r"(\*\*|`|\"|')(.+)\1")
_TYPESET = str.maketrans("‘’“”‐‑–—−", "''\"\"-----")


# A judge's verdict. It has no docstring, as pydantic would send that to the judge in the schema.
class Grade(BaseModel):
    reason: str
    correct: bool


def is_exact(answer: str, ground_truth: str) -> bool:
    return _plain(_short_answer(answer)) == _plain(ground_truth)


def judge_of(model: ModelLike) -> Agent:
    return Agent(
        "judge",
        instructions=prompt("judge"),
        model=model,
        output=Grade,
        builtin_tools=(),
        compression=Compression(context_budget=WHOLE_WINDOW),
        limits=Limits(depth=0, turns=5),
    )


def case_for_judge(question: Question, answer: str) -> str:
    """As JSON, so that an answer cannot pass part of itself off as the ground truth."""
    case = {"question": question.input, "ground_truth": question.ground_truth, "answer": answer}
    return json.dumps(case, ensure_ascii=False, indent=1)


def _short_answer(text: str) -> str:
    """The line after the last `Answer:`, or else all of the text."""
    labels = list(_ANSWER_LINE.finditer(text))
    if not labels:
        return text
    opened, *closed = labels[-1].groups()
    line = text[labels[-1].end() :].strip().partition("\n")[0]
    return f"**{line}" if opened and not any(closed) else line


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFC", text).casefold().translate(_TYPESET)
    text = " ".join(text.split()).removesuffix(".")
    while wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[2].strip().removesuffix(".")
    return text
