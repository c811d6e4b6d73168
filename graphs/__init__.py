"""Control flow: the agent loop, fan-out and workflows. The only importer of langgraph."""
