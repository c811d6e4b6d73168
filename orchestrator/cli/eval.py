"""`jitney eval`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from jitney.agents.agent import Agent
from jitney.errors import UsageError
from jitney.memory_store.dollars import dollars
from jitney.orchestrator.cli import flags, model_flags, terminal
from jitney.orchestrator.cli.run import agent_flags, agent_from
from jitney.orchestrator.evaluation.questions import read_questions
from jitney.orchestrator.evaluation.scores import Score, score
from jitney.orchestrator.evaluation.settings import agents_for
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.options import Options, new_id
from jitney.orchestrator.runtime import open_host
from jitney.orchestrator.sync import run_sync

if TYPE_CHECKING:
    from jitney.orchestrator.evaluation.evaluation import Evaluation

HEADINGS = ["setting", "correct", "accuracy", "95% interval", "failed", "cost", "peak context"]


@click.command("eval")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dir", required=True, metavar="DIR", help="The workspace. It must not hold FILE.")
@click.option("--id", metavar="ID", help="The same id resumes the eval, or prints its figures.")
@click.option("--judge", metavar="PROVIDER:NAME", help="Grade by this model, not by exact match.")
@click.option(
    "--compare",
    multiple=True,
    metavar="SETTING",
    help="Also ask under no-delegation, no-compression or budget-TOKENS.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    metavar="N",
    help="Questions at a time.",
)
@click.option("--allow", multiple=True, type=click.Choice(["shell"]), help="Off by default.")
@agent_flags
@flags.caps
@flags.embeddings
@flags.store
@flags.as_json
def evaluate(
    file: Path, id: str | None, store: str, embeddings: str | None, as_json: bool, **given: Any
) -> int:
    """Measure accuracy, cost and peak context on the questions in FILE.

    FILE is JSON Lines of `input` and `ground_truth`. The caps hold for the whole eval.
    """
    from jitney.orchestrator.evaluation.evaluation import Evaluation

    questions = read_questions(file)
    base = agent_from(given)
    access = Options(dir=given.pop("dir"), allow=given.pop("allow"))
    agents = agents_for(base, given.pop("compare"))
    judge = _judge(given.pop("judge"), base)
    id = new_id() if id is None else id
    concurrency = given.pop("concurrency")
    with open_host(store, model=base.model, embeddings=embeddings) as host:
        _check_reach(file, host.store.folder, str(access["dir"]), [*base.preload, *base.skills])
        evaluation = Evaluation(host, id, questions, agents, judge, access, concurrency)
        host.signals = signals = Signals("stopped")
        with signals.handled():
            run = run_sync(evaluation.run(cast(Options, given)), instead="")
        _tell(evaluation, run.status == "done", run.reason, as_json)
        return terminal.DONE if run.status == "done" else terminal.STOPPED


def _judge(name: str | None, base: Agent) -> Agent | None:
    from jitney.orchestrator.evaluation.grading import judge_of

    if name == "offline":
        raise UsageError("The model `offline` only quotes, so it cannot judge. Leave out --judge.")
    model = model_flags.beside(base.model, name)
    return judge_of(model) if model else None


def _check_reach(file: Path, store: Path, dir: str, shown: Iterable[str]) -> None:
    """No agent may read the ground truth, or the runs of other questions."""
    workspace = Path(dir).expanduser().resolve()
    for place in (workspace, *(workspace / Path(path).expanduser() for path in shown)):
        if file.resolve().is_relative_to(place.resolve()):
            raise UsageError(
                f"Agents can read {place}, so they could read the answers in {file}. Move it out."
            )
    if workspace.is_relative_to(store.resolve()):
        raise UsageError("The store holds the answers, so it cannot hold the workspace too.")


def _tell(evaluation: "Evaluation", is_done: bool, reason: str | None, as_json: bool) -> None:
    names = [agent.name for agent in evaluation.agents]
    results = sorted(evaluation.results, key=lambda r: (r.line, names.index(r.setting)))
    scores = [score(name, results) for name in names]
    cost, unconfirmed = evaluation.spent()
    status = "done" if is_done else "stopped"
    if as_json:
        outcome = {"id": evaluation.id, "status": status, "reason": reason}
        totals = {"questions": len(evaluation.questions), "cost": cost}
        figures = {"unconfirmed_cost": unconfirmed, "settings": scores, "results": results}
        terminal.print_json(outcome | totals | figures)
    else:
        terminal.print_table([HEADINGS, *map(_row, scores)])
    lost = f", and up to {dollars(unconfirmed)} unconfirmed" if unconfirmed else ""
    terminal.say(f"Eval {evaluation.id}: {status}, {dollars(cost)} in all{lost}.")
    if ungraded := sum(each.ungraded for each in scores):
        terminal.say(f"The judge gave no grade to {ungraded}, which are left out. See --json.")
    if not is_done:
        asked = len(names) * len(evaluation.questions)
        terminal.say(f"The figures cover {len(results)} of {asked} answers. {reason}")
        terminal.say(f"To go on, give the same command with --id {evaluation.id}")


def _row(score: Score) -> list[str]:
    return [
        score.setting,
        f"{score.correct}/{score.graded}",
        "-" if score.accuracy is None else f"{score.accuracy:.1%}",
        "{:.1%} to {:.1%}".format(*score.interval) if score.interval else "-",
        str(score.failed),
        dollars(score.cost),
        f"{score.peak_context:,}",
    ]
