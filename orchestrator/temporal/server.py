"""The Temporal server, as one store uses it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, cached_property

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import Priority, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError

from jitney.errors import StoreError, UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.run.summary import RunSummary
from jitney.memory_store.store import Store
from jitney.orchestrator.temporal.messages import NEWS, WORKFLOW

ANSWER_SECONDS = 5.0


class Unreachable(StoreError):
    """The error for a Temporal server that is out of reach. Runs keep their place in the store."""


class TemporalServer:
    """A Temporal server's address, with one store's queue and client."""

    def __init__(self, address: str, store: Store) -> None:
        self._address = address
        self._store = store
        self._clients: dict[int, Client] = {}

    @cached_property
    def queue(self) -> str:
        """Each store has its own, so that two of them never take each other's runs."""
        return f"jitney-{self._store.identity()}"

    async def client(self) -> Client:
        """One for each process. It serves any thread and event loop."""
        process = os.getpid()
        if process not in self._clients:
            try:
                settings = ClientConfig.load_client_connect_config()
            except (RuntimeError, OSError) as error:
                raise UsageError(f"Temporal's settings cannot be read: {error}") from error
            settings["target_host"] = self._address
            async with self._reporting_failures():
                self._clients[process] = await Client.connect(
                    **settings, runtime=_runtime_of(process)
                )
        return self._clients[process]

    async def check(self) -> None:
        client = await self.client()
        async with self._reporting_failures():
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request)

    async def start(self, run: RunSummary, *, has_news: bool) -> None:
        """Have the run's workflow going. With news, one that is about to end looks again.

        A server that has fairness on takes tenants in turn. It learns only a digest of each.
        """
        client = await self.client()
        queue = self.queue
        async with self._reporting_failures():
            await client.start_workflow(
                WORKFLOW,
                run.id,
                id=f"{queue}/{run.id}",
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=NEWS if has_news else None,
                priority=Priority(fairness_key=run.tenant and digest(run.tenant)),
            )

    @asynccontextmanager
    async def _reporting_failures(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                yield
        except (RPCError, RuntimeError, TimeoutError, ValueError) as error:
            raise Unreachable(
                f"Temporal at {self._address} failed: {_cause_of(error)}. Check the address, that "
                "the server is up, and the TEMPORAL_ settings for namespace, TLS and API key."
            ) from error


@cache
def _runtime_of(process: int) -> Runtime:
    """A runtime's threads do not survive a fork. Its own log would mix with the answer."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def _cause_of(error: Exception) -> str:
    """A failure to connect comes as nested Rust values, whose innermost words say the most."""
    text = str(error) or f"no answer in {ANSWER_SECONDS:g} s"
    if "InvalidContentType" in text:
        return "it does not speak TLS"
    quoted = text.split('"')[1::2] if isinstance(error, RuntimeError) else []
    return (quoted[-1] if quoted else text).rstrip(".")
