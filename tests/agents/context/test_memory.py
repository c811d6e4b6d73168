import asyncio

from support import Strict, call

from jitney import Agent


def remember(runtime, text, memory):
    model = Strict([call("write", path="/memories/style.md", text=text), lambda r: r.results[0]])
    return runtime.run(Agent(model=model), "Learn", memory=memory)


def test_a_second_run_starts_with_an_index_and_uses_what_the_first_saved(runtime):
    remember(runtime, "Tabs, not spaces.", "team").delete()
    model = Strict([call("read", path="/memories/style.md"), lambda request: request.results[0]])

    assert "Tabs, not spaces." in runtime.run(Agent(model=model), "Recall", memory="team").answer
    assert "/memories/style.md 17 B" in model.requests[0].text
    assert "Tabs" not in model.requests[0].text


def test_memory_is_off_by_default_and_namespaces_never_see_each_other(runtime):
    remember(runtime, "Tabs, not spaces.", "team")
    looks = [
        call("grep", pattern="Tabs", path="/memories"),
        call("search", query="spaces", path="/memories"),
    ]

    for memory in ("team", None, "Team", "team/", "../team", "%"):
        model = Strict([looks, "Done."])
        runtime.run(Agent(model=model), "Recall", memory=memory)
        found = ["style.md" in result for result in model.requests[-1].results]
        assert found == [memory == "team"] * 2
        assert ("style.md" in model.requests[0].text) == (memory == "team")


def test_the_index_is_bounded(runtime):
    writes = [call("write", path=f"/memories/fact-{n}.md", text="x") for n in range(150)]
    runtime.run(Agent(model=Strict([writes, "Done."])), "Learn", memory="team")
    model = Strict(["Done."])
    runtime.run(Agent(model=model), "Recall", memory="team")

    assert "more: ls /memories" in model.requests[0].text
    assert len(model.requests[0].text) < 1_200


def test_two_runs_that_write_at_once_lose_nothing(runtime):
    remember(runtime, "first", "team")

    async def both():
        barrier = asyncio.Barrier(2)

        def adding(line):
            async def move(request):
                if request.turn == 2:
                    await barrier.wait()  # each has read the file before either writes
                if request.turn == 1 or "have not read" in request.results[0]:
                    return call("read", path="/memories/style.md")
                if "\t" not in request.results[0]:
                    return "Done."
                known = [row.partition("\t")[2] for row in request.results[0].splitlines()]
                return call("write", path="/memories/style.md", text="\n".join([*known, line]))

            return runtime.arun(Agent(model=Strict(move)), "Add", memory="team")

        return await asyncio.gather(adding("second"), adding("third"))

    run, _ = asyncio.run(both())

    lines = run._record.memories("team").read("style.md").split()
    assert sorted(lines) == ["first", "second", "third"]


def test_only_reading_a_line_lets_an_agent_drop_it(runtime):
    remember(runtime, "one\ntwo", "team")
    path = "/memories/style.md"
    glances = [call("ls", path="/memories"), call("grep", pattern="none", path=path)]
    write = call("write", path=path, text="three")
    moves = [[*glances, call("read", path=path, limit=1)], write, call("read", path=path), write]
    model = Strict([*moves, "Done."])

    run = runtime.run(Agent(model=model), "Go", memory="team")

    assert "have not read" in model.requests[2].results[0]
    assert run._record.memories("team").read("style.md") == "three"
