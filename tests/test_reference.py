"""The reference pages list what the code has: no more, no less, and with the same defaults."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import jitney
from jitney.agents.models.protocol import Request
from jitney.memory_store.run.state import STATUSES
from jitney.memory_store.upgrades import tables
from jitney.orchestrator.cli import jitney as commands
from jitney.orchestrator.events import _FIELDS
from jitney.orchestrator.options import Options

DOCS = Path(__file__).parent.parent / "docs"
PUBLIC = {name: getattr(jitney, name) for name in jitney.__all__}
ERRORS = {n: v for n, v in PUBLIC.items() if inspect.isclass(v) and issubclass(v, Exception)}
RESULTS = (jitney.Approval, jitney.Citation, jitney.Event, jitney.Finding, jitney.ToolContext)
"""Users read these and do not build them, so the page gives no defaults."""
HANDED_OUT = (jitney.Context, jitney.Run)
"""Their constructors are not public."""
SET_IN_INIT = {"Run": {"id"}, "ScriptedModel": {"requests"}}


def rows(page, heading):
    """The rows of the tables under a heading. A row has the code spans of each of its cells."""
    text = re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#+ |\Z)", (DOCS / page).read_text())
    assert text, f"{page} has no section {heading}"
    lines = re.findall(r"(?m)^\| (`.*) \|$(?!\n\|-)", text[1])
    return [[re.findall(r"`(.*?)`", cell) for cell in line.split(" | ")] for line in lines]


def listed(page, heading):
    """What the first column names, with quotes and numbers as `repr` writes them."""
    spans = (span for row in rows(page, heading) for span in row[0])
    return {re.sub(r"(?<=\d)_(?=\d)", "", span).replace('"', "'") for span in spans}


def parameters(function):
    given = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in given if p.name != "self"]


def settings(value):
    fields = getattr(value, "__dataclass_fields__", {})
    for parameter in parameters(value):
        field = fields.get(parameter.name)
        if field and field.default_factory is not dataclasses.MISSING:
            yield f"{field.name}={field.default_factory.__name__}()"
        elif isinstance(parameter.default, tuple) and parameter.default:
            yield f"{parameter.name}=(...)"
        else:
            yield str(parameter)


def members(kind):
    for name in set(dir(kind)) - set(getattr(kind, "__dataclass_fields__", ())):
        if not name.startswith("_"):
            member = getattr(kind, name)
            yield f"{name}{inspect.Signature(parameters(member))}" if callable(member) else name


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - ERRORS.keys() - {"AsyncRun"}))
def test_the_api_page_describes(name):
    value = PUBLIC[name]
    expected = set(members(value)) | SET_IN_INIT.get(name, set())
    if value in RESULTS:
        expected |= {field for field in value.__dataclass_fields__ if not field.startswith("_")}
    elif value not in HANDED_OUT:
        expected |= set(settings(value))

    assert listed("api.md", name) == expected


def test_an_async_run_has_what_a_run_has():
    assert set(members(jitney.AsyncRun)) == set(members(jitney.Run))


def test_the_api_page_has_the_options_the_errors_and_the_scripted_request():
    errors = {f"{n}({', '.join(b.__name__ for b in e.__bases__)})" for n, e in ERRORS.items()}
    request = {*Request.__dataclass_fields__, *members(Request)}

    assert listed("api.md", "Run options") == set(Options.__annotations__)
    assert listed("api.md", "Errors") == errors
    assert listed("api.md", "A scripted request") == request


def test_the_command_line_page_has_each_command_and_flag():
    page = (DOCS / "cli.md").read_text()
    names = commands.list_commands(None)
    params = [param for name in names for param in commands.get_command(None, name).params]
    options = (option for param in params for option in (*param.opts, *param.secondary_opts))
    flags = {option for option in options if option.startswith("--")}

    assert set(re.findall(r"`jitney ([a-z]+)", page)) == set(names)
    assert set(re.findall(r"--[a-z][a-z-]+", page)) == flags | {"--help", "--version"}


def test_the_api_page_has_each_status_and_kind_of_event():
    kinds = {kind: tuple(fields) for [kind], _, fields in rows("api.md", "Kinds of event")}

    assert kinds == _FIELDS
    assert listed("api.md", "Statuses") == set(STATUSES)


def test_the_store_page_has_each_table():
    assert listed("store.md", "Layout") == set(tables())
