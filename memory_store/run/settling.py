"""Closing the terms that a run's caller left open."""

from dataclasses import replace

from jitney.memory_store.codec import pack
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.state import RunState


def settle_terms(record: Record, settled: RunSpec) -> RunState:
    """Store the terms of `settled`, unless another process has been first. Gives the run."""
    with record.scope.write():
        spec = record.state().spec
        if not spec.is_settled:
            terms = ("terms", "hooks", "needs_deps_factory", "embeddings", "is_settled")
            spec = replace(spec, **{name: getattr(settled, name) for name in terms})
            record.scope.update_run(spec=pack(spec.to_json()))
    return record.state()
