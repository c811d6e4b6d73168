"""The nodes of the agent loop. Each returns what happened: GO_ON, a Wait, or that it Ended."""

from enum import Enum


class GoOn(Enum):
    """The agent goes on, with whichever node its journal now calls for."""

    GO_ON = "go on"


GO_ON = GoOn.GO_ON
