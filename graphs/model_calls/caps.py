"""The reasons for which a run's caps and its tenant's budget refuse a model call."""

from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt
from jitney.memory_store.run.budgets import BudgetUse
from jitney.memory_store.run.ledger import Refusal, Reservation


def check_unpriced(execution: Execution, model: str, price: str) -> None:
    """Raise Halt unless a token cap, given in place of a cap in dollars, bounds this model.

    `price` tells the user how to give one. It blocks.
    """
    run = execution.run
    budget = execution.store.budgets.get(run.tenant) if run.tenant else None
    if budget and budget.period != "ever":
        fix = f"so the budget of the tenant {run.tenant!r} cannot be kept. Give it {price}"
    elif run.spec.has_max_cost:
        fix = f"so the run's max_cost of ${run.max_cost:g} cannot be kept. Give it {price}"
    elif run.max_tokens is None:
        fix = f"so its cost cannot be capped. Give it {price}, or give max_tokens (--max-tokens)"
    else:
        return
    raise Halt(f"No price is known for {model}, {fix}. A model that is free has Price(0, 0).")


def over_limit(refusal: Refusal, call: Reservation) -> Halt:
    """The stop of a run whose next call does not fit a cap or a budget."""
    limit, used, cap, budget_use, *_ = refusal
    if budget_use:
        return Halt(_out_of_budget(budget_use, call))
    if limit == "max_tokens":
        return Halt(
            f"It has used {used:,} of its {cap:,} tokens, and the next call "
            f"could take {call.tokens:,}. Raise max_tokens (--max-tokens) to go on."
        )
    return Halt(
        f"It has used ${used:.2f} of its ${cap:.2f}, and the next call "
        f"could cost ${call.cost:.2f}. Raise max_cost (--max-cost) to go on."
    )


def _out_of_budget(use: BudgetUse, call: Reservation) -> str:
    tenant, amount, period, tokens = use.budget
    if period != "ever":
        return (
            f"The tenant {tenant!r} has used ${use.cost:.2f} of its budget of ${amount:.2f} a "
            f"{period}, and the next call could cost ${call.cost:.2f}. Raise the budget "
            f"(set_budget, jitney budget), or resume the run next {period}."
        )
    if use.cost + call.cost > amount:
        return (
            f"The runs that share its cap have used ${use.cost:.2f} of ${amount:.2f}, and the next "
            f"call could cost ${call.cost:.2f}. Raise max_cost (--max-cost) to go on."
        )
    return (
        f"The runs that share its cap have used {use.tokens:,} of {tokens:,} tokens, and the next "
        f"call could take {call.tokens:,}. Raise max_tokens (--max-tokens) to go on."
    )
