"""The cache of the guest. Its slow commands are replaced, as the suite builds the real one once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import call

from jitney import Agent, ScriptedModel, UsageError
from jitney.agents.programs import cache, runner


@pytest.fixture
def builds(tmp_path, monkeypatch):
    made = []

    def run(command, work):
        if "compile" in command:
            made.append(work)
            (work / "new" / runner.COMPILED).write_bytes(b"code")
        else:
            (work / "new/packages/python").mkdir()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_run", run)
    monkeypatch.setattr(cache, "_PACKAGES", {"six": "six"})
    monkeypatch.setattr(cache, "_key", lambda: "key")
    return made


def test_many_at_once_build_it_once_and_say_so(builds, caplog):
    with ThreadPoolExecutor(6) as pool:
        guests = set(pool.map(lambda _: cache.prepare(), range(6)))

    assert len(builds) == len(guests) == 1 and "2 of 2" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / runner.COMPILED).write_bytes(b"c0de"),
        lambda folder: (folder / runner.COMPILED).unlink(),
        lambda folder: (folder / runner.COMPILED).chmod(0o666),
        lambda folder: (folder / "packages/six.py").write_text(""),
        lambda folder: (folder / "checksum").unlink(),
    ],
)
def test_a_damaged_cache_is_built_again(builds, damage):
    folder = cache.prepare().folder
    damage(folder)
    cache._checked.clear()  # as in a later process

    assert (cache.prepare().folder / runner.COMPILED).read_bytes() == b"code" and len(builds) == 2


def test_with_nowhere_to_write_the_run_stops_and_says_so(runtime, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    model = ScriptedModel([call("python", code="6 * 7"), lambda request: request.results[0]])
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
        run = runtime.run(Agent(model=model), "Go.")

    assert run.status == "stopped" and "Set XDG_CACHE_HOME" in run.reason
    assert run.resume().wait().answer == "42"


def test_a_platform_with_no_wheel_is_named(monkeypatch):
    monkeypatch.setattr(cache, "_TOOLS", ("no-such-wheel",))
    with pytest.raises(UsageError, match=r"needs no-such-wheel.*wheels for Linux and macOS"):
        cache._key.__wrapped__()


def test_the_command_prints_the_folder(cli):
    assert cli("prepare").stdout.strip() == str(cache.prepare().folder)
