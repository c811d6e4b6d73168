"""What a caller may ask of a run, checked and turned into what is stored."""

import inspect
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from jitney.agents.agent import DEFAULT_NAME, Agent, to_data
from jitney.agents.checks import check_duration, check_lists, check_permissions, check_positive
from jitney.agents.files import uploads
from jitney.agents.files.bucket import checked_url, is_bucket
from jitney.agents.files.hosts import check_hosts
from jitney.errors import UsageError
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.workflows.context import Workflow
from jitney.graphs.workflows.run_values import stored_arguments
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.spec import Access, RunSpec
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import check_id
from jitney.memory_store.tenants import check_tenant
from jitney.orchestrator.outside_values import stored_json

Target: TypeAlias = Agent | Workflow[..., Any]
INLINE = "(inline)"
"""The name of a run whose agent holds code but has no name, so that no worker can find it."""
_LIVE_OBJECTS = " For live objects, give the Runtime a deps factory."


class Caps(TypedDict, total=False):
    """The limits that a run keeps until they are given again."""

    max_cost: float | None
    """Dollars, 10 by default."""
    max_tokens: int | None
    max_parallel: int | None
    """Model calls in flight, 8 by default."""
    deadline: float | timedelta | datetime | None
    """A time, or how long from now, in seconds or as a timedelta."""
    max_wait: float | timedelta | None
    """Seconds for which it may wait in the queue for a model that is down, each time."""


class Options(Caps, total=False):
    """The keywords that a caller may give a new run: its caps, and what it may reach."""

    id: str | None
    dir: str | os.PathLike[str] | None
    """The workspace: a folder, or the URL of a bucket, such as s3://bucket/prefix."""
    files: Mapping[str, uploads.Upload] | None
    """Uploads, by name: bytes, text or a Path. They are stored with the run."""
    allow: Sequence[str]
    """Any of write, shell, secrets and ask."""
    allow_hosts: Sequence[str]
    memory: str | None
    """The namespace of /memories."""
    reuse: str | bool | None
    """The id of an earlier run, whose findings are kept where their evidence is unchanged.

    True takes the latest run of the same agent or workflow, if there is one.
    """
    tenant: str | None
    """The customer whose run it is. It cannot change."""
    deps: Any
    """JSON, for the runtime's `deps` factory."""
    new_terms: bool
    """An unfinished run with this id drops the models, approvals and hooks that it has kept."""


class NewRun(NamedTuple):
    """A run that has been asked for, as it is to be stored."""

    id: str
    name: str
    spec: RunSpec
    caps: dict[str, Any]
    notes: Mapping[str, str] = {}
    """Files for its lead's /notes."""
    tenant: str | None = None
    uploads: Mapping[str, bytes] = {}
    omitted: Sequence[str] = ()
    """The fields of its Access that the call did not give, and that a run which exists keeps."""
    replaces: Literal["nothing", "models", "terms"] = "nothing"
    """What the call is meant to change of a run that exists."""
    insists_on_models: bool = True
    """False if its agent's models are only defaults, which give way to a run's own."""
    is_resumed: bool = False
    """Its spec has all that the run with this id keeps, so it may take the place of that one's."""
    events: Sequence[NewEvent] = ()
    """Its first, which are stored with it."""


def new_run(target: Target, arguments: Sequence[object], options: Options) -> NewRun:
    if not isinstance(target, Agent | Workflow):
        raise UsageError(f"A run takes an Agent or a @workflow function first, not {target!r:.60}.")
    _check_misplaced(target, options)
    _check_names(options, Options)
    id = options.get("id")
    id = new_id() if id is None else id
    check_id(id)
    reuse = options.get("reuse")
    tenant = options.get("tenant")
    if tenant is not None:
        check_tenant(tenant)
    given = options.get("files")
    files = {} if given is None else uploads.checked_uploads(given)
    data = to_data(replace(target, mcp=None)) if isinstance(target, Agent) else None
    spec = RunSpec(
        target=target.name,
        is_workflow=isinstance(target, Workflow),
        arguments=_arguments(target, arguments),
        fingerprint=fingerprint(arguments),
        access=_access(options, uploads.fingerprint(files)),
        deps=stored_json(options.get("deps"), "A run's deps", _LIVE_OBJECTS),
        reuse=None if isinstance(reuse, bool) else reuse,
        reuses_latest=reuse is True,
        agent=data,
        has_max_cost=options.get("max_cost") is not None,
    )
    has_code = data is None or (isinstance(target, Agent) and target.mcp)
    name = INLINE if target.name == DEFAULT_NAME and has_code else target.name
    caps: Any = {key: value for key, value in options.items() if key in Caps.__annotations__}
    omitted = [name for name in ("allow", "allow_hosts", "memory") if options.get(name) is None]
    new = NewRun(id, name, spec, stored_caps(caps), {}, tenant, files, omitted)
    return new._replace(replaces="terms") if options.get("new_terms") else new


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


def stored_caps(caps: Caps) -> dict[str, Any]:
    _check_names(caps, Caps)
    given: dict[str, Any] = {name: value for name, value in caps.items() if value is not None}
    for name in ("deadline", "max_wait"):
        check_duration(name, given.get(name), takes_datetime=name == "deadline")
        if isinstance(given.get(name), timedelta):
            given[name] = given[name].total_seconds()
    moment = given.pop("deadline") if isinstance(given.get("deadline"), datetime) else None
    check_positive(SimpleNamespace(**given), *given)
    for name in {"max_tokens", "max_parallel"} & given.keys():
        if given[name] != int(given[name]) or given[name] >= 2**62:
            raise UsageError(f"{name} must be a whole number below 2**62, not {given[name]}.")
        given[name] = int(given[name])
    if moment or "deadline" in given:
        given["deadline"] = moment.timestamp() if moment else time.time() + given["deadline"]
    return given


def check_target(target: Target, run: RunState) -> None:
    """Another target's types would misread the run's answer."""
    if not isinstance(target, Agent | Workflow):
        raise UsageError(f"A run's target is an Agent or a @workflow function, not {target!r:.60}.")
    if (target.name, isinstance(target, Workflow)) != (run.spec.target, run.spec.is_workflow):
        kind = "workflow" if run.spec.is_workflow else "agent"
        raise UsageError(
            f"Run {run.id} is of the {kind} {run.spec.target!r}. Give that, or no target."
        )


def _check_misplaced(target: Target, options: Options) -> None:
    """Say where a keyword belongs, if it is no option but has a place elsewhere."""
    unknown = options.keys() - Options.__annotations__.keys()
    if not unknown:
        return
    name = min(unknown)
    if isinstance(target, Workflow) and name in inspect.signature(target.function).parameters:
        raise UsageError(
            f"Give {name!r} to {target.name} by position. Keywords are for the options of the run."
        )
    if name in {field.name for field in fields(Agent)}:
        raise UsageError(f"{name!r} is not an option of a run. Give it as Agent({name}=...).")


def _check_names(given: Caps, known: type) -> None:
    if unknown := given.keys() - known.__annotations__.keys():
        raise UsageError(
            f"There is no option {min(unknown)!r}. There are: {', '.join(known.__annotations__)}."
        )


def _arguments(target: Target, arguments: Sequence[object]) -> Any:
    stored = stored_json(arguments, "A run's arguments", _LIVE_OBJECTS)
    if isinstance(target, Agent):
        if len(arguments) > 1 or (arguments and not isinstance(arguments[0], str)):
            given = ", ".join(type(argument).__name__ for argument in arguments)
            raise UsageError(
                f"An agent's task is one string, not {given}. Give documents and images as files= "
                "or in the workspace, and name them in the task."
            )
        if not arguments or not str(arguments[0]).strip():
            raise UsageError("The task is empty. Say, in one string, what the agent is to do.")
        return stored
    try:
        inspect.signature(target.function).bind(None, *arguments)
        return stored_arguments(target.function, arguments, stored)
    except (TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UsageError(f"The arguments do not fit {target.name}: {cause}.") from error


def checked_workspace(dir: str | os.PathLike[str] | None) -> str | None:
    if dir is None:
        return None
    if is_bucket(dir):
        return checked_url(str(dir))
    if not (folder := Path(dir).expanduser().resolve()).is_dir():
        raise UsageError(f"The workspace {dir} is not a folder. Name one that exists.")
    return str(folder)


def _access(options: Options, uploaded: str) -> Access:
    dir = checked_workspace(options.get("dir"))
    memory = options.get("memory")
    allow = options.get("allow") or ()
    hosts = options.get("allow_hosts") or ()
    access = Access(dir, allow, hosts, memory, uploaded)
    check_permissions(access)
    check_lists(access, "allow_hosts")
    check_hosts(hosts)
    if str(dir).startswith(("http://", "https://")) and "write" in allow:
        raise UsageError(
            "A plain web server cannot refuse a stale write, so edits could be lost. Leave out the "
            "permission `write`, or give the bucket's own scheme, such as s3://."
        )
    if memory is not None and not (isinstance(memory, str) and memory.strip()):
        raise UsageError(f"memory is the name of a namespace, such as 'team', not {memory!r}.")
    return access
