"""Keep email addresses from the model, and from the run's journal, export and report.

python examples/redact.py FOLDER "Who asked for a refund?"
"""

import os
import re
import sys
from typing import Any

from jitney import Agent, Hook, Runtime, ToolContext

EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")


class Redact(Hook):
    def on_input(self, text: str, context: ToolContext) -> str:
        return EMAIL.sub("[email]", text)

    def after_tool(
        self, name: str, arguments: dict[str, Any], text: str, context: ToolContext
    ) -> str:
        return EMAIL.sub("[email]", text)


def main() -> None:
    folder, question = sys.argv[1:]
    model = None if os.environ.get("ANTHROPIC_API_KEY") else "offline"
    if model:
        print("With no ANTHROPIC_API_KEY, this uses the offline model.", file=sys.stderr)
    with Runtime(model=model, hooks=[Redact()]) as runtime:
        print(runtime.run(Agent(), question, dir=folder, max_cost=1).answer)


if __name__ == "__main__":
    main()
