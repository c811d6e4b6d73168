import pytest
from support import store_of

from jitney.memory_store.dollars import dollars


@pytest.mark.parametrize(
    ("amount", "words"),
    [
        (0, "$0.00"),
        (0.001, "$0.001"),
        (0.025, "$0.025"),
        (0.1 + 0.2, "$0.30"),
        (0.00012345, "$0.000123"),
        (0.99999, "$1.00"),
        (1.005, "$1.005"),
        (1234.5678, "$1,234.57"),
        (1e-17, "$0.00"),
    ],
)
def test_an_amount_has_the_digits_that_it_needs(amount, words):
    assert dollars(amount) == words


def test_a_small_budget_is_printed_as_it_was_given(cli, runtime):
    runtime.set_budget("acme", 5)
    said = cli("budget", "acme", "0.001", "--store", store_of(runtime).location)
    assert said.stdout.endswith("of $0.001.\n")
