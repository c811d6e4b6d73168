"""Amounts of money, as people read them."""

import math

_MOST_PLACES = 9


def dollars(amount: float) -> str:
    """An amount in cents, with more digits where it is small or was given with more.

    So $12.35, $0.50, $0.025, $0.000123 and $1.005.
    """
    if not (amount and math.isfinite(amount)):
        return f"${amount:.2f}"
    for_three_digits = 2 - math.floor(math.log10(abs(amount)))
    places = max(for_three_digits, 3 if round(amount, 3) == amount else 2)
    whole, fraction = f"{amount:,.{min(places, _MOST_PLACES)}f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
