"""How high search ranks the files that answer questions about real code.

    python benchmarks/locate.py QUESTIONS PACKAGES [--embeddings NAME]

Each QUESTIONS/NAME.jsonl has lines of {"question": ..., "files": [...]} about PACKAGES/NAME.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import mean

from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.search.searcher import Searcher


def reciprocal_ranks(searcher: Searcher, questions: Path, package: Path) -> list[float]:
    """For each question, 1 over the rank of its first right file, or 0 past the tenth file."""
    tree = Tree(Workspace.on_disk(package), {})
    scores = []
    for case in map(json.loads, questions.read_text().splitlines()):
        hits = searcher.search(tree, case["question"], limit=50)
        files = list(dict.fromkeys(hit.path for hit in hits))[:10]
        scores.append(next((1 / n for n, file in enumerate(files, 1) if file in case["files"]), 0))
    return scores


def report(name: str, scores: list[float]) -> None:
    first, five = (mean(score >= 1 / rank for score in scores) for rank in (1, 5))
    print(f"| {name} | {len(scores)} | {first:.3f} | {five:.3f} | {mean(scores):.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("packages", type=Path)
    parser.add_argument("--embeddings")
    args = parser.parse_args()
    sets = sorted(args.questions.glob("*.jsonl"))
    if not sets:
        parser.error(f"{args.questions} has no .jsonl files")
    print("| Set | Questions | hit@1 | hit@5 | MRR@10 |\n|---|---|---|---|---|")
    everything = []
    with tempfile.TemporaryDirectory() as cache:
        searcher = Searcher(Path(cache), args.embeddings)
        for questions in sets:
            scores = reciprocal_ranks(searcher, questions, args.packages / questions.stem)
            report(questions.stem, scores)
            everything += scores
    report("all", everything)


if __name__ == "__main__":
    main()
