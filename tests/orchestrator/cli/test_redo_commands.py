"""`jitney retry`, `fork` and `replay`."""

import json
import sys
from pathlib import Path

import pytest

APP = """
from jitney import Runtime, workflow

@workflow
async def order(ctx, size):
    if size > 1:
        await ctx.step({key!r}, int)
    await ctx.approve("ship", "Ship it?")

if __name__ == "__main__":
    with Runtime() as runtime:
        for size in (1, 2):
            runtime.run(order, size, id=f"order-{{size}}")
        runtime.run(order, 2, id="shipped").approve("ship").wait()
"""


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Writes the module `shop`, as a deploy would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def deploy(key):
        Path("shop.py").write_text(APP.format(key=key))
        sys.modules.pop("shop", None)

    deploy("pack")
    exec(APP.format(key="pack"), {"__name__": "__main__"})
    yield deploy
    sys.modules.pop("shop", None)


def test_replay_fails_for_the_unfinished_runs_that_new_code_would_break(cli, deploy):
    same = cli("replay", "shop")
    assert (same.returncode, same.stdout) == (0, "2 of 2 runs replay as they were recorded.\n")
    deploy("wrap")
    changed = cli("replay", "shop")
    assert changed.returncode == 1 and "1 of 2" in changed.stdout
    assert "run order-2 at 'pack': the code comes to 'wrap' instead" in changed.stdout
    named = json.loads(cli("replay", "shop", "order-1", "shipped", "--json").stdout)
    assert [each["result"] for each in named] == ["agrees", "parts"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["replay", "shop", "--store", "typo"], "There is no store"),
        (["replay", "json"], "has no workflow"),
        (["replay", "shop", "order-3"], "There is no run"),
        (["retry", "order-2", "pakc"], "Did you mean 'pack'"),
        (["fork", "order-2", "--key", "ship", "--id", "shipped"], "is taken"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(cli, deploy, words, message):
    result = cli(*words)
    assert result.returncode == 2 and message in result.stderr


def test_a_run_of_the_built_in_agent_is_forked_and_retried(cli, workspace):
    question = ["run", "What is the TIMEOUT?", "--model", "offline", "--dir", workspace]
    answer = cli(*question, "--id", "a").stdout
    assert cli("fork", "a", "--turn", 2, "--id", "b").stdout == "b\n"
    assert cli("resume", "b").stdout == answer == cli("retry", "b", "lead").stdout
    cli("fork", "a", "--turn", 1, "--id", "c")
    assert "POOL" in cli("send", "c", "What is the POOL?").stdout
