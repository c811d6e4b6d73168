"""What can be done for a tenant as a whole. These functions block."""

from jitney.memory_store.run.budgets import checked_budget
from jitney.memory_store.store import Store


def set_budget(store: Store, tenant: str, dollars: float | None, per: str) -> None:
    budget = checked_budget(tenant, 0 if dollars is None else dollars, per)
    if dollars is None:
        store.budgets.remove(tenant)
    else:
        store.budgets.set(budget)


def spent(store: Store, tenant: str) -> float:
    budget = store.budgets.get(tenant)
    return store.budgets.spent(tenant, budget.period if budget else "month")
