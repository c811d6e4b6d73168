import pytest
from needs import missing, program


@pytest.fixture(scope="module")
def tab():
    """Not for the session, as Playwright keeps an event loop running in this thread."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is not installed; it is in the dev extra")
    path = program("chromium")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=path).new_page()
        faults = []
        tab.set_default_timeout(10_000)
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on(
            "request", lambda request: request.is_navigation_request() or faults.append(request.url)
        )
        tab.faults = faults
        yield tab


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
