"""Finding the model of a stored batch, in a process that may not have run its agent's code."""

from weakref import WeakValueDictionary

from jitney.agents.blocks import Json
from jitney.agents.models.endpoint import BatchModel, Endpoint
from jitney.agents.models.endpoints import Endpoints
from jitney.agents.models.model import Model, stored_model

_at_hand: WeakValueDictionary[tuple[str, str], Model] = WeakValueDictionary()
"""By run and key, the models that cannot be stored, for as long as the user's code holds them."""


def keep_at_hand(run: str, model: BatchModel) -> None:
    if not model.identity["settings"]:
        _at_hand[run, model.key] = model.model


def find_endpoint(endpoints: Endpoints, run: str, identity: Json) -> Endpoint | None:
    """None if only the run's code has the model. Raises UsageError, as for a missing key."""
    batched = [(each, each.batches) for each in endpoints.connected if each.batches]
    for endpoint, connected in batched:
        if connected.key == identity["key"]:
            keep_at_hand(run, connected)
            return endpoint
    if identity["settings"]:
        return endpoints.of(stored_model(identity["settings"]))
    if model := _at_hand.get((run, identity["key"])):
        return endpoints.of(model)
    # Its client has another key by now.
    return next((each for each, _ in batched if each.name == identity["name"]), None)
