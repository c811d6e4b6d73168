import pytest

from jitney import Agent, ScriptedModel


@pytest.fixture
def told(runtime, tmp_path):
    """What a model is told for one call of a tool over these files. It keeps the `request`."""

    def told(files, tool, hooks=(), **arguments):
        (folder := tmp_path / "files").mkdir(exist_ok=True)
        for name, data in files.items():
            (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        model = ScriptedModel([ScriptedModel.call(tool, **arguments), "End."])
        runtime.run(Agent(model=model, hooks=list(hooks)), "Go.", dir=folder)
        told.request = model.requests[1]
        return told.request.results[0]

    return told
