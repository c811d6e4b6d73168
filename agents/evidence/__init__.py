"""What an agent was shown, and whether what it cites is among that."""
