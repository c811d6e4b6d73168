import pytest
from pages import aside, browser_tab


@pytest.fixture(scope="module")
def tab():
    """Not for the session, as Playwright keeps an event loop running in this thread."""
    with browser_tab() as tab:
        faults = tab.faults
        tab.on("console", lambda message: faults.append(message.text))
        tab.on(
            "request", lambda request: request.is_navigation_request() or faults.append(request.url)
        )
        yield tab


@pytest.fixture
def run(runtime, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/__init__.py").write_text("".join(f"x{n} = {n}\n" for n in range(1, 999)))
    return lambda *words, **options: aside(runtime.run, *words, dir=tmp_path / "code", **options).id


@pytest.fixture
def open_report(tab, runtime, cli, tmp_path):
    """Writes a run's report and opens it. No page may raise, log, alert or ask for anything."""
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.faults.clear()

    def open_(id, *flags):
        out = tmp_path / "run.html"
        done = cli("report", id, "--out", out, "--store", tmp_path / "store", *flags)
        assert done.returncode == 0, done.stderr
        tab.goto(out.as_uri())
        return tab

    yield open_
    assert not tab.faults
