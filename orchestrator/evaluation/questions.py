"""The file of questions: JSON Lines of `input` and `ground_truth`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from jitney.agents.files.encoding import split_lines, unix_newlines
from jitney.errors import UsageError

MAX_BYTES = 50_000_000
MAX_QUESTIONS = 10_000
SHOWN_PROBLEMS = 10
FORM = 'Each line is one object, as in {"input": "Who owns Rex?", "ground_truth": "Ada"}.'


class Question(NamedTuple):
    """One line of the file of questions."""

    line: int
    input: str
    ground_truth: str


def read_questions(file: Path) -> list[Question]:
    """All of the questions, or an error that names the bad lines."""
    questions: list[Question] = []
    problems: list[str] = []
    for number, line in enumerate(_lines(file), 1):
        if not line.strip():
            continue
        if len(questions) + len(problems) == MAX_QUESTIONS:
            raise UsageError(f"{file} has over {MAX_QUESTIONS:,} lines. Split it.")
        try:
            questions.append(_question(number, line))
        except ValueError as error:
            problems.append(f"  line {number}: {error}")
    if problems:
        more = [f"  and {len(problems) - SHOWN_PROBLEMS} more"] if problems[SHOWN_PROBLEMS:] else []
        raise UsageError(
            "\n".join([f"{file} has bad lines.", *problems[:SHOWN_PROBLEMS], *more, FORM])
        )
    if not questions:
        raise UsageError(f"{file} holds no questions. {FORM}")
    return questions


def _lines(file: Path) -> list[str]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file} is over {MAX_BYTES // 10**6} MB. Split it.")
    # No legacy encoding is guessed: one wrong letter would mark a right answer wrong.
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{file}, line {line}, is not UTF-8. Save the file as UTF-8.") from error
    # Files that were joined have a mark at each seam.
    return [line.lstrip("\ufeff") for line in split_lines(unix_newlines(text))]


def _question(number: int, line: str) -> Question:
    try:
        # A number keeps its spelling: 2.50 is not 2.5.
        row = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON at column {error.colno}: {error.msg}") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(row, dict):
        raise ValueError("it is not an object")
    return Question(number, _text(row, "input"), _text(row, "ground_truth"))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    for name in ("input", "ground_truth"):
        if names.count(name) > 1:
            raise ValueError(f"{name} is given twice")
    return dict(pairs)


def _text(row: dict[str, Any], name: str) -> str:
    if name not in row:
        raise ValueError(f"{name} is missing; it has {list(row)!r:.100}")
    value = json.dumps(row[name]) if isinstance(row[name], bool) else row[name]
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text or a number, not {json.dumps(value):.40}")
    if not value.strip():
        raise ValueError(f"{name} is empty")
    return value.strip()
