"""Tenants: the customers whose runs share a store, and nothing else."""

from jitney.errors import UsageError
from jitney.memory_store.codec import digest

MAX_TENANT_CHARACTERS = 200


def check_tenant(tenant: object) -> None:
    is_name = isinstance(tenant, str) and tenant.isprintable() and tenant.strip()
    if not is_name or len(str(tenant)) > MAX_TENANT_CHARACTERS:
        raise UsageError(
            f"A tenant is a name of 1 to {MAX_TENANT_CHARACTERS} printable characters, such as "
            f"'acme', not {tenant!r:.60}."
        )


def shared_owner(tenant: str | None) -> str:
    """What stands for a run's id in the rows that a tenant's runs share. No id has a `~`."""
    return "" if tenant is None else f"~{digest(tenant)}"
