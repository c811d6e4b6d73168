import pytest
from needs import missing, program


@pytest.fixture(scope="module")
def browser():
    """Not for the session, as Playwright keeps an event loop running in this thread."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is not installed; it is in the dev extra")
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser, runtime, cli, tmp_path):
    """Writes a run's report and opens it. No page may raise, log, alert or ask for anything."""
    faults = []
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    tab.set_default_timeout(10_000)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    tab.faults = faults

    def open_(id, *flags):
        out = tmp_path / "run.html"
        done = cli("report", id, "--out", out, "--store", tmp_path / "store", *flags)
        assert done.returncode == 0, done.stderr
        tab.goto(out.as_uri())
        return tab

    yield open_
    tab.close()
    assert not faults
