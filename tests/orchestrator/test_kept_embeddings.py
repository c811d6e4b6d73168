"""A run searches with the embeddings that it began with, whoever works on it."""

import pytest
from langchain_core.embeddings import Embeddings

from jitney import Agent, Runtime, ScriptedModel, UsageError
from jitney.agents.search import meaning, searcher


class Holidays(Embeddings):
    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [1.0, 0.0] if "vacation" in text or "leave" in text else [0.0, 1.0]


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """The agent and the options of the run `r`, which a runtime with embeddings has queued."""
    monkeypatch.setattr(meaning, "OnnxEmbeddings", lambda name: {"holidays": Holidays()}[name])
    monkeypatch.setattr(searcher, "require", lambda *_: None)
    folder = tmp_path / "handbook"
    folder.mkdir()
    (folder / "rest.md").write_text("Staff have thirty days of annual leave.\n")
    model = ScriptedModel([ScriptedModel.call("search", query="vacation"), "Done."])
    agent = Agent("clerk", model=model)
    with Runtime(tmp_path / "store", embeddings="holidays") as first:
        first.submit(agent, "Go.", id="r", dir=folder)
    return agent, {"id": "r", "dir": folder}


@pytest.mark.parametrize("way", ["run", "worker"])
def test_a_process_with_none_uses_the_runs(runtime, submitted, way):
    agent, options = submitted
    if way == "run":
        runtime.run(agent, "Go.", **options)
    else:
        runtime.work(agent, until_idle=True)

    assert "rest.md" in str(agent.model.requests[-1].messages[-1])


def test_a_worker_without_their_package_leaves_the_run(runtime, submitted, monkeypatch):
    def missing(*_):
        raise UsageError("Install the extra.")

    monkeypatch.setattr(searcher, "require", missing)
    runtime.work(submitted[0], until_idle=True)

    run = runtime.get("r")
    assert (run.status, "the embeddings holidays" in run.reason) == ("queued", True)
