"""A step's error is the same on every pass."""

import json
import os
import subprocess
import sys
import urllib.error
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, Field, ValidationError

from jitney import UsageError, workflow


def on_each_pass(runtime, function):
    errors = []

    @workflow
    async def job(ctx):
        try:
            await ctx.step("fetch", function)
        except Exception as error:
            errors.append(error)
        await ctx.receive("go")

    run = runtime.run(job).signal("go").wait()
    assert run.status == "done" and len(errors) == 2
    return run, errors


def chained():
    try:
        os.stat("/no/such/file")
    except OSError as error:
        raise RuntimeError("No list.") from urllib.error.URLError(error)


class Order(BaseModel):
    count: int = Field(gt=0)


def grouped():
    raise ExceptionGroup("Two.", [KeyError(("a", 1)), ValueError("b")])


@pytest.mark.parametrize(
    ("function", "look"),
    [
        (chained, lambda e: [type(e.__cause__), e.__cause__.reason.errno, e.__context__.filename]),
        (
            lambda: subprocess.run(
                [sys.executable, "-c", "print(1); exit(3)"], capture_output=True, check=True
            ),
            lambda e: [e.stdout, e.stderr, e.returncode, e.cmd, str(e)],
        ),
        (lambda: b"a\xff".decode(), lambda e: [e.object, e.start, e.reason, str(e)]),
        (lambda: json.loads("[1,"), lambda e: [e.pos, e.doc, e.args]),
        (lambda: __import__("no_such_module"), lambda e: e.name),
        (lambda: Order(count=-1), ValidationError.errors),
        (grouped, lambda e: [e.message, e.exceptions[0].args, str(e)]),
    ],
)
def test_an_error_keeps_its_type_causes_and_attributes(runtime, function, look):
    with pytest.raises(Exception) as raised:
        function()
    _, errors = on_each_pass(runtime, function)
    for error in errors:
        assert (type(error), look(error)) == (raised.type, look(raised.value))


def test_a_live_attribute_keeps_its_numbers_and_refuses_the_rest_from_the_first_pass(runtime):
    def fetch():
        error = ConnectionError("Not found.")
        error.response = SimpleNamespace(status_code=404, json=dict)
        raise error

    for error in on_each_pass(runtime, fetch)[1]:
        assert error.response.status_code == 404
        with pytest.raises(UsageError, match=r"'fetch' held a SimpleNamespace, whose `json`"):
            error.response.json()


def test_the_secrets_of_an_error_are_masked_on_every_pass_and_in_the_store(runtime):
    def fetch():
        command = ["dump", "--password", "hunter2-a"]
        failure = subprocess.CalledProcessError(1, command, b"token=hunter2-b\n")
        raise RuntimeError("No answer from postgresql://app:hunter2-c@db/shop") from failure

    run, errors = on_each_pass(runtime, fetch)
    assert "hunter2" not in repr(run._record.history.read())
    for error in errors:
        assert str(error) == "No answer from postgresql://app:***@db/shop"
        assert (error.__cause__.cmd[2], error.__cause__.stdout) == ("***", b"token=***\n")
