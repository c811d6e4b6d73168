"""The settings that an eval puts side by side."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jitney.agents.agent import Agent
from jitney.agents.prompts import prompt
from jitney.errors import UsageError

WHOLE_WINDOW = 1_000_000_000
"""The model's window lowers a budget that is larger."""


def agents_for(base: Agent, others: Sequence[str]) -> list[Agent]:
    """The base agent, then each other setting of it. An agent's name is its setting's."""
    base = replace(base, name="default", instructions=prompt("question"))
    agents = [base, *(_changed(base, setting) for setting in others)]
    distinct = list({agent.name: agent for agent in agents}.values())
    if len(distinct) == 1:
        return distinct
    # With the same prompt, a setting would seem cheaper for reading what another had cached.
    return [
        replace(agent, instructions=f"{agent.instructions}\n\n(Series {number}.)")
        for number, agent in enumerate(distinct, 1)
    ]


def _changed(base: Agent, setting: str) -> Agent:
    def compressing(**settings: Any) -> Agent:
        return replace(base, name=setting, compression=replace(base.compression, **settings))

    if setting == "no-delegation":
        return replace(base, name=setting, limits=replace(base.limits, depth=0))
    if setting == "no-compression":
        return compressing(context_budget=WHOLE_WINDOW, clear_at_least=WHOLE_WINDOW)
    if budget := re.fullmatch(r"budget-([0-9]{1,9})", setting):
        return compressing(context_budget=int(budget[1]))
    raise UsageError(
        f"There is no setting {setting!r:.60}. There are: no-delegation, no-compression, "
        "and budget-TOKENS, as in budget-30000."
    )
