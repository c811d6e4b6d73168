"""What the tests of retries, forks and replays share."""

from collections import Counter

from support import store_of

from jitney import Agent, Model, Price, ScriptedModel
from jitney.memory_store import upgrades


class Numbering(ScriptedModel):
    """Where its script says `ANSWER`, it gives the agent's id and how often that has answered."""

    def __init__(self, script=None, **settings):
        super().__init__({**(script or {}), "*": [ANSWER]}, **settings)
        self.answers = Counter()

    def _pick(self, request):
        move = super()._pick(request)
        if move is not ANSWER:
            return move
        self.answers[request.agent] += 1
        return f"{request.agent} #{self.answers[request.agent]}"

    def agent(self, name="worker", **settings):
        return Agent(name, model=Model(self, price=Price(2, 10)), **settings)

    def bought(self):
        """The agent and the turn of each request since the last look."""
        requests = [(request.agent, request.turn) for request in self.requests]
        self.requests.clear()
        return requests


def ANSWER(request):
    raise AssertionError("Only a Numbering model gives this move.")


def last_results(request):
    return "\n".join(request.results)


def all_rows(runtime):
    db = store_of(runtime).db
    return {table: db.query(f"SELECT * FROM {table}") for table in upgrades.tables()}
