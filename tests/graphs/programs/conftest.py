import pytest
from support import call

from jitney import Agent, ScriptedModel


@pytest.fixture
def python(runtime, workspace):
    """Runs a program, and gives what the model is told."""

    def run(code, allow=(), **agent):
        model = ScriptedModel([call("python", code=code), "Done."])
        runtime.run(Agent(model=model, **agent), "Go.", dir=workspace, allow=allow)
        return model.requests[1].results[0]

    return run
