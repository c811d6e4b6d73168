"""The user's own LangGraph graphs, as steps and as sub-agents."""
