"""Long multi-agent tasks on LangGraph."""
