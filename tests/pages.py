"""What the tests of the report and the console share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from needs import missing, program

from jitney import Agent, Model, Price, ScriptedModel

PRICE = Price(2, 10, cache_read=0.10, cache_write=2.50)
MARKUP = (
    "</script><script>alert(1)</script><!--<script> <img src=x onerror=alert(2)> "
    "[a](javascript:alert(3)) ![b](http://127.0.0.1:9/b.png) {{ id }} nul\0 half\ud800 \u202eflip"
)


def scripted(script, *name, **settings):
    return Agent(*name, model=Model(ScriptedModel(script), price=PRICE), **settings)


def aside(function, *arguments, **options):
    """Playwright's event loop has this thread, so runs are driven from another."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


@contextmanager
def browser_tab():
    """A page of headless Chromium. Its `faults` are what it has raised or alerted."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is not installed; it is in the dev extra")
    path = program("chromium")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=path).new_page()
        faults = []
        tab.faults = faults
        tab.set_default_timeout(20_000)
        tab.on("pageerror", faults.append)
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield tab
