"""A long research job that is steered half-way, partly redone, and forked for another reader.

    python examples/research.py

It needs no key: a stand-in plays the model, by reading each source and quoting it. With
`Runtime(model="anthropic:claude-sonnet-5-6")` and a larger first cap, the calls are the same.
"""

import re
from typing import Any

from jitney import Agent, Context, Model, Price, Run, Runtime, ScriptedModel, workflow

REGIONS = ("north", "south", "east", "west")
YEARS = range(2019, 2025)
SOURCES = {
    f"{region}/{year}.txt": f"In {year} the {region} sold {len(region) * (year - 2000)} boats.\n"
    for region in REGIONS
    for year in YEARS
}

researcher = Agent("researcher", instructions="Read every source, and quote what answers the task.")
writer = Agent("writer", instructions="Write one page from the findings.")


@workflow
async def research(ctx: Context) -> str:
    briefs = {region: f"How did sales go in {region}/?" for region in REGIONS}
    findings = await ctx.map("study", researcher, briefs, on_failure="keep")
    done = {region: finding for region, finding in findings.items() if finding.status == "done"}
    return (await ctx.run("report", writer, "Report on the sales.", inputs=done)).text


def stand_in(request: Any) -> Any:
    """It quotes the latest year, or the years that its last message names."""
    messages = re.findall(r"<message>\n(.*)", request.text)
    quotes = list(dict.fromkeys(re.findall(r"In \d+ the .* boats\.", request.text)))
    if request.agent == "report":
        if request.turn == 1:
            paths = re.findall(r"/findings/study/\w+\.md", request.text)
            return [ScriptedModel.call("read", path=path) for path in paths]
        return f"{len(quotes)} figures, in brief." if messages else "\n".join(quotes)
    if request.turn <= len(YEARS):
        region = request.agent.removeprefix("study/")
        return ScriptedModel.call("read", path=f"{region}/{YEARS[request.turn - 1]}.txt")
    years = re.findall(r"\d{4}", messages[-1]) if messages else [str(YEARS[-1])]
    return "\n".join(quote for quote in quotes if any(year in quote for year in years))


def show(title: str, run: Run[str]) -> None:
    print(f"\n{title} ({run.status}, ${run.cost:.3f})")
    for agent in run.agents:
        print(f"  {agent.id}: {agent.status}, {agent.turns} turns")
    if run.status == "done":
        print(run.answer.strip())


def main() -> None:
    model = Model(ScriptedModel(stand_in), price=Price(2, 10), max_output=200)
    with Runtime(model=model) as runtime:
        # A small cap stops the job half-way. A job that is running takes the same calls.
        run = runtime.run(research, files=SOURCES, max_cost=0.03)
        show("A first look", run)

        run.send("Give 2019 as well as 2024.", agent="study/north")
        run.cancel(agent="study/west")
        show("Steered", run.resume(max_cost=1).wait())

        # Only this agent is bought again, and the report, which had taken its finding.
        run.retry("study/south").send("Last year is not final: give 2023.", agent="study/south")
        show("Partly redone", run.wait())

        # The copy has all the research, and pays only for its own report.
        copy = run.fork(agent="report").send("The board wants one line.", agent="report")
        show("Forked", copy.wait())


if __name__ == "__main__":
    main()
