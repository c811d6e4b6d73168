"""Which key a model's server gets. A provider's own goes only to the provider's own address."""

import os
from typing import NamedTuple

from jitney.agents.models.model import Model
from jitney.errors import UsageError

NO_KEY = "none"
"""Given to an SDK in place of a key, or it would refuse to start, or find one by itself."""


class Login(NamedTuple):
    """The environment variables in which a provider's SDK looks for its key and its address."""

    keys: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    default_address: str = ""
    needs_key: bool = True
    """False if it can also log in by a profile or an identity, or need not log in."""

    @property
    def own_key(self) -> str | None:
        return _first_set(self.keys)

    @property
    def own_address(self) -> str:
        return (_first_set(self.addresses) or self.default_address).rstrip("/")

    def address(self, model: Model) -> str:
        return (model.base_url or self.own_address).rstrip("/")

    def is_elsewhere(self, model: Model) -> bool:
        """Whether the model names a server that the provider's settings do not."""
        return self.address(model) != self.own_address

    def key_for(self, model: Model) -> str | None:
        """The key to give the SDK, or None to let it log in by itself."""
        if model.key_env:
            if key := _first_set((model.key_env,)):
                return key
            raise missing_key(str(model.source), model.key_env)
        if self.is_elsewhere(model) or (model.base_url and self.needs_key and not self.own_key):
            return NO_KEY
        return None


def missing_key(name: str, variable: str) -> UsageError:
    return UsageError(f"The model {name} needs a key. {how_to_go_on(variable)}")


def how_to_go_on(variable: str) -> str:
    return f'Set {variable}, or use --model offline (in Python, model="offline").'


def custom_headers(variable: str) -> list[str]:
    """The names of the headers that an SDK takes from `variable`, and sends to any server."""
    lines = os.environ.get(variable, "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
