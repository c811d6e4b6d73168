"""How a model call is admitted, sent and paid for."""
