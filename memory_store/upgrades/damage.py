"""What a migration does with a row that it cannot read."""

from jitney.memory_store.codec import Damaged

DAMAGE = (Damaged, TypeError, KeyError)
"""What a damaged row raises. It is left as it is, so that the others can be upgraded."""
