"""The two databases, and the schema that they share."""
