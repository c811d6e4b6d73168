"""The models that one run has connected to."""

import threading

from jitney.agents.models.endpoint import Endpoint, connect
from jitney.agents.models.model import DEFAULT_MODEL, Model, ModelLike, as_model


class Endpoints:
    """The endpoints of one run, by model.

    Agents that name the same model share its connections, and what is learned of its window.
    """

    def __init__(self, default: ModelLike | None) -> None:
        self._default = default or DEFAULT_MODEL
        self._known: list[tuple[Model, Endpoint]] = []  # a model need not be hashable
        self._connecting = threading.Lock()

    def of(self, model: ModelLike | None) -> Endpoint:
        wanted = as_model(model or self._default)
        if found := self._find(wanted):
            return found
        with self._connecting:
            if not (found := self._find(wanted)):
                self._known.append((wanted, found := connect(wanted)))
            return found

    @property
    def connected(self) -> list[Endpoint]:
        """Those that have been asked for so far, with their fallbacks."""
        return [each for _, endpoint in self._known for each in endpoint.chain]

    async def aclose(self) -> None:
        for endpoint in self.connected:
            await endpoint.provider.aclose()

    def _find(self, wanted: Model) -> Endpoint | None:
        return next((endpoint for known, endpoint in self._known if known == wanted), None)
