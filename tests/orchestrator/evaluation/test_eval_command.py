import asyncio
import json
import re

import pytest
from messages_api import says

from jitney import Model, Price, Runtime, ScriptedModel, UsageError
from jitney.agents.models import endpoint
from jitney.agents.models.protocol import Description, Reply, Usage
from jitney.orchestrator.cli import model_flags
from jitney.orchestrator.evaluation.grading import is_exact
from jitney.orchestrator.evaluation.questions import read_questions
from jitney.orchestrator.evaluation.scores import wilson

call = ScriptedModel.call
GOOD = '{"input": "Who?", "ground_truth": "Zoë"}'


@pytest.fixture
def evaluate(cli, tmp_path, monkeypatch):
    """`jitney eval` on questions Q1, Q2... whose right answers are T1, T2..."""
    (tmp_path / "work").mkdir()

    def evaluate(model, count, *words):
        rows = [{"input": f"Q{n}", "ground_truth": f"T{n}"} for n in range(1, count + 1)]
        (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
        priced = Model("test:model", price=Price(1, 1), max_output=1000)
        monkeypatch.setattr(model_flags, "chosen_model", lambda *_: priced)
        described = Description("scripted", account=(str(id(model)),))
        monkeypatch.setattr(endpoint, "_provider", lambda _: (model, described))
        done = cli("eval", "q.jsonl", "--dir", "work", "--id", "e", *words)
        done.json = json.loads(done.stdout) if "--json" in words and done.stdout else None
        return done

    return evaluate


def number(request):
    return int(re.search(r"Q(\d+)", request.text)[1])


def test_accuracy_counts_wrong_and_failed_answers_and_is_paid_once(evaluate):
    moves = {1: "I looked.\nAnswer: t1", 2: "T2", 3: "Answer: T30", 4: Reply([], "refusal")}
    model = ScriptedModel(lambda request: moves[number(request)])
    figures = evaluate(model, 4, "--json").json
    assert [r["mark"] for r in figures["results"]] == ["correct", "correct", "wrong", "failed"]
    [score] = figures["settings"]
    assert (score["accuracy"], score["failed"]) == (0.5, 1)
    assert score["cost"] == pytest.approx(figures["cost"]) and score["cost"] > 0
    again = evaluate(model, 4)
    assert "default 2/4 50.0% 15.0% to 85.0% 1 $0.00" in " ".join(again.stdout.split())
    assert (again.returncode, len(model.requests)) == (0, 4)
    for changed in (evaluate(model, 3), evaluate(model, 4, "--compare", "no-delegation")):
        assert (changed.returncode, "other questions" in changed.stderr) == (2, True)


def test_settings_side_by_side_differ_as_named(evaluate, tmp_path):
    for n in range(1, 7):
        (tmp_path / "work" / f"{n}.txt").write_text(f"{n} words of a long line of text\n" * 250)

    def play(request):
        can_delegate = any(tool["name"] == "delegate" for tool in request.tools)
        last = "T1" if can_delegate else "no idea"
        return call("read", path=f"{request.turn}.txt") if request.turn < 7 else last

    others = "--compare no-delegation --compare no-compression --compare budget-10000"
    done = evaluate(ScriptedModel(play), 1, "--json", "--context-budget", 15_000, *others.split())
    default, alone, whole, small = done.json["settings"]
    assert [s["correct"] for s in (default, alone, whole, small)] == [1, 0, 1, 1]
    assert small["peak_context"] <= 10_000 < default["peak_context"] <= 15_000
    assert whole["peak_context"] > 15_000


def test_a_judge_grades_and_a_missing_grade_is_left_out(evaluate):
    def play(request):
        if "ground_truth" not in request.text:
            return f"I think T{number(request)}"
        assert not request.tools and f'"answer": "I think T{number(request)}"' in request.text
        grades = {1: True, 2: False, 3: "perhaps"}
        return json.dumps({"reason": "So.", "correct": grades[number(request)]})

    done = evaluate(ScriptedModel(play), 3, "--json", "--judge", "test:model")
    assert [r["mark"] for r in done.json["results"]] == ["correct", "wrong", "ungraded"]
    [score] = done.json["settings"]
    assert (score["accuracy"], score["ungraded"]) == (0.5, 1)
    assert done.json["cost"] > score["cost"]
    assert "no grade to 1" in done.stderr


@pytest.mark.parametrize("flag, cap", [("--max-cost", 0.02), ("--max-tokens", 20_000)])
def test_one_cap_holds_for_all_questions_and_a_higher_one_resumes(evaluate, flag, cap):
    async def play(request):
        await asyncio.sleep(0.01)
        content = [{"type": "text", "text": f"T{number(request)}"}]
        return Reply(content, "end_turn", Usage(input=2000, output=1000))

    model = ScriptedModel(play)
    stopped = evaluate(model, 10, "--json", flag, cap)
    assert (stopped.returncode, stopped.json["status"]) == (3, "stopped")
    assert 0.01 < 0.003 * len(model.requests) <= 0.02
    assert len(stopped.json["results"]) == len(model.requests)
    assert evaluate(model, 10, "--json").json["results"] == stopped.json["results"]
    done = evaluate(model, 10, "--json", flag, cap * 10)
    assert (done.returncode, done.json["settings"][0]["correct"]) == (0, 10)
    assert sorted(map(number, model.requests)) == list(range(1, 11))


def test_a_deadline_stops_the_questions_and_their_lost_calls_are_shown(evaluate, tmp_path):
    stopped = evaluate(ScriptedModel(lambda _: asyncio.sleep(60)), 3, "--json", "--deadline", 0.5)
    assert (stopped.returncode, "deadline" in stopped.json["reason"]) == (3, True)
    assert stopped.json["unconfirmed_cost"] > 0
    with Runtime(tmp_path / ".jitney") as runtime:
        assert {run.status for run in runtime.runs()} == {"stopped"}


def test_an_agent_reaches_neither_other_findings_nor_the_answers(evaluate, tmp_path):
    (tmp_path / "work" / "link.jsonl").symlink_to(tmp_path / "q.jsonl")
    looks = [
        call("grep", pattern="FOUND", path="/findings"),
        call("search", query="FOUND", path="/findings"),
        call("grep", pattern="ground_trut[h]|FOUND", path="."),
        *(call("read", path=p) for p in ("../q.jsonl", "link.jsonl", str(tmp_path / "q.jsonl"))),
    ]

    def lead(request):
        delegate = call("delegate", tasks=[{"name": "scout", "brief": f"Q{number(request)}"}])
        return [delegate, looks, "\n".join(request.results)][request.turn - 1]

    model = ScriptedModel({"lead": lead, "scout": lambda r: f"FOUND clue{number(r)}"})
    done = evaluate(model, 2, "--json", "--concurrency", 1, "--store", "work/runs")
    seen = [set(re.findall(r"clue\d|ground_truth", r["answer"])) for r in done.json["results"]]
    assert seen == [{"clue1"}, {"clue2"}]


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--dir .", "could read the answers"),
        ("--preload ../q.jsonl", "could read the answers"),
        ("--store .", "cannot hold the workspace"),
        ("--compare fast", "no setting 'fast'"),
        ("--compare budget-100", "budget of 100 tokens is too small"),
        ("--judge offline", "cannot judge"),
        ("--id " + "e" * 120, "cannot be a run's id"),
    ],
)
def test_a_wrong_call_spends_nothing(evaluate, words, cause):
    model = ScriptedModel(["T1"])
    refused = evaluate(model, 1, *words.split())
    assert (refused.returncode, model.requests) == (2, [])
    assert cause in refused.stderr


def test_bad_lines_are_named_before_any_run(cli, tmp_path):
    (tmp_path / "work").mkdir()
    bad = ["{", "[]", '{"input": "a"}', '{"input": " ", "ground_truth": "a"}', "[" * 100_000]
    bad += ['{"input": "a", "ground_truth": null}', GOOD[:-1] + ', "ground_truth": "b"}']
    too_long = json.dumps({"input": "word " * 50_000, "ground_truth": "a"})
    for lines, named in [(bad, list("3456789")), ([too_long], ["3"])]:
        (tmp_path / "q.jsonl").write_text("\n".join([GOOD, "", *lines]))
        refused = cli("eval", "q.jsonl", "--dir", "work", "--model", "offline")
        assert refused.returncode == 2
        assert re.findall(r"[Ll]ine (\d+)", refused.stderr) == named
    assert not (tmp_path / ".jitney" / "runs").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_files_are_read_as_people_save_them(tmp_path, encoding):
    text = f'{GOOD}\r\n\r\n{{"input": "a\u2028b", "ground_truth": 2.50, "tags": []}}\r\n'
    (tmp_path / "q").write_bytes(text.encode(encoding))
    assert read_questions(tmp_path / "q") == [(1, "Who?", "Zoë"), (3, "a\u2028b", "2.50")]


def test_a_legacy_encoding_is_refused_and_not_guessed(tmp_path):
    (tmp_path / "q").write_bytes(f"\n{GOOD}".encode("cp1252"))
    with pytest.raises(UsageError, match="line 2, is not UTF-8"):
        read_questions(tmp_path / "q")


@pytest.mark.parametrize(
    "answer, truth, expected",
    [
        ("Answer: Bob\nNo, wait.\n**Answer:** `ada  KING`.", "Ada King", True),
        ("**Final answer: Ada.**", "Ada", True),
        ("**Answer**:\nZoe\u0308", "Zoë", True),
        ("Answer: O'Neil, 1990-95", "O’Neil,\u00a01990–95", True),
        ("Answer: Ada or Bob", "Ada", False),
        ("It is not Ada", "Ada", False),
        ("Answer: -5", "5", False),
        ("Answer: init", "__init__", False),
    ],
)
def test_exact_match_forgives_form_and_nothing_else(answer, truth, expected):
    assert is_exact(answer, truth) is expected


def test_the_interval_has_the_textbook_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson(20, 20)[1] == 1


def test_no_setting_can_read_the_prompt_cache_of_another(evaluate):
    model = ScriptedModel(lambda _: "T1")
    evaluate(model, 1, "--compare", "no-compression", "--compare", "budget-10000")

    assert len({str(request.system) for request in model.requests}) == len(model.requests) == 3


def test_an_eval_does_not_resume_on_another_server(cli, serve, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "q.jsonl").write_text(GOOD)
    apis = [serve(lambda *_: says("Zoë")) for _ in range(2)]
    words = [
        "eval",
        "q.jsonl",
        "--dir",
        "work",
        "--id",
        "e",
        "--model",
        "anthropic:own",
        "--price",
        "1,1",
        "--base-url",
    ]
    cli(*words, apis[0].url, "--max-cost", 1e-9)
    moved = cli(*words, apis[1].url, "--max-cost", 5)

    assert (moved.returncode, "other questions, models" in moved.stderr) == (2, True)
    assert cli(*words, apis[0].url, "--max-cost", 5).returncode == 0
    assert [len(api.bodies) for api in apis] == [1, 0]
