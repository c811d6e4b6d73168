"""What can be done for a tenant as a whole. These functions block."""

from jitney.memory_store.run.budgets import Budget, checked_budget
from jitney.memory_store.store import Store
from jitney.memory_store.tenants import check_tenant


def set_budget(store: Store, tenant: str, dollars: float | None, per: str) -> None:
    budget = checked_budget(tenant, 0 if dollars is None else dollars, per)
    if dollars is None:
        store.budgets.remove(tenant)
    else:
        store.budgets.set(budget)


def budget(store: Store, tenant: str) -> Budget | None:
    check_tenant(tenant)
    return store.budgets.get(tenant) if store.exists else None


def spent(store: Store, tenant: str) -> float:
    period = found.period if (found := budget(store, tenant)) else "month"
    return store.budgets.spent(tenant, period) if store.exists else 0.0
