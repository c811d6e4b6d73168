"""Which runs the command line can go on with by itself."""

from jitney.agents.terms import Unserved
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.hosting.targets import target_of
from jitney.orchestrator.options import Target
from jitney.orchestrator.temporal.host import TemporalHost


def built_in_target(host: Host, state: RunState) -> Target | None:
    """The run's agent, unless it needs code of the user's, such as a tool, hook or client."""
    target = target_of(state, {})
    if target is None or isinstance(host, TemporalHost):  # its workers have the code
        return target
    try:
        host.resources.defaults.honoured(target, state.spec)
    except Unserved:
        return None
    return target
