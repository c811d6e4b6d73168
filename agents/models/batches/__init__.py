"""The providers' batches: one interface, and a module for each provider that has them."""
