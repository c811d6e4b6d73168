"""What an agent is: its definition, models, tools, context and prompts."""
