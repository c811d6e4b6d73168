"""A runtime as part of another system: a LangGraph graph, or an MCP server."""
