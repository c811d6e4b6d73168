"""Text that takes many tokens for its length stays within the context budget."""

import base64
import random
import string
import uuid

import pytest
from support import call

from jitney import Agent, Compression, ScriptedModel, tool
from jitney.agents import sizes

BUDGET = 20_000
dice = random.Random(1)


def ids(alphabet, length):
    return " ".join("".join(dice.choices(alphabet, k=length)) for _ in range(3_000 // length))


def characters(first, last):
    return "".join(chr(dice.randint(first, last)) for _ in range(1_500))


# With the tokens for each character, from the higher count of GPT-2's and SmolLM2's tokenizers.
DENSE = {
    "base64": (base64.encodebytes(dice.randbytes(3_000)).decode(), 0.81),
    "base85": (base64.b85encode(dice.randbytes(3_000)).decode(), 0.87),
    "hex": (dice.randbytes(1_500).hex(), 0.9),
    "uuids": ("\n".join(str(uuid.UUID(bytes=dice.randbytes(16))) for _ in range(100)), 0.91),
    "small letters": (ids(string.ascii_lowercase, 12), 0.58),
    "capitals": (ids(string.ascii_uppercase, 20), 0.66),
    "bases of DNA": (ids("acgt", 60), 0.53),
    "digits": (ids(string.digits, 1), 1),
    "punctuation": (ids(string.punctuation, 50), 0.81),
    "emoji": (characters(0x1F300, 0x1F64F), 3),
    "ideographs": (characters(0x4E00, 0x9FFF), 2.7),
    "braille": (characters(0x2800, 0x28FF), 3),
    "combining marks": (characters(0x300, 0x36F), 2),
}


@pytest.mark.parametrize("kind", DENSE)
def test_the_estimate_is_near_the_count_or_above_it(kind):
    text, rate = DENSE[kind]
    assert sizes.tokens(text) >= 0.9 * rate * len(text)


@pytest.mark.parametrize(
    "text", ["We enclose the plans for the new wing. ", "-", "x", "    pass\n"]
)
def test_words_and_repeats_are_not_taken_for_dense_text(text):
    assert sizes.tokens(text * 1_000) == pytest.approx(len(text) * 400, abs=1)


@pytest.mark.parametrize("kind", ["base64", "small letters", "emoji", "ideographs"])
def test_a_dense_result_after_prose_stays_within_the_budget(runtime, kind):
    text, rate = DENSE[kind]
    prose = "We enclose the plans for the new wing. " * 700

    @tool(read_only=True)
    def part(number: int) -> str:
        return text * 20 if number else prose

    model = ScriptedModel([call("part", number=0), call("part", number=1), "Done."])
    agent = Agent(model=model, tools=[part], compression=Compression(context_budget=BUDGET))
    assert runtime.run(agent, "Read.").answer == "Done."

    last = model.requests[-1]
    [dense] = last.results
    rest = len(last.text) - len(dense) + len(str([last.system, last.tools]))
    assert text[:100] in dense
    assert len(dense) * rate + rest / 3 <= BUDGET
