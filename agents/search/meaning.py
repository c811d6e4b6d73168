"""Rank by meaning, beside words. A query embeds a bounded number of chunks, and they are kept."""

import math
import operator
import threading
from array import array
from collections.abc import Sequence
from heapq import nlargest
from typing import Any, Protocol, runtime_checkable

from jitney.agents.files.text import suffix
from jitney.agents.search.embedder import OnnxEmbeddings
from jitney.agents.search.ranking import Ranked, best_first
from jitney.agents.search.refresh import Fresh
from jitney.errors import ToolError, UsageError
from jitney.memory_store.search_index import Passage

NEW_CHUNKS = 64
MAX_CHARS = 2000
BEST = 20
"""How many chunks take part: the best by words, of any file, and the nearest of prose."""
MARGIN = 0.2
"""Prose this much nearer than the best chunk by words needs no word in common to match it."""
PROSE = frozenset(
    {"", ".md", ".mdx", ".markdown", ".rst", ".txt", ".adoc", ".tex", ".pdf", ".docx", ".pptx"}
    | {".html", ".htm", ".doc", ".odt", ".rtf", ".epub", ".eml", ".msg"}
)


Chunk = tuple[str, int, int]


@runtime_checkable
class Embeddings(Protocol):
    """The two methods of LangChain's `Embeddings` that a search needs."""

    def embed_documents(self, texts: list[str]) -> Sequence[Sequence[float]]: ...

    def embed_query(self, text: str) -> Sequence[float]: ...


class Meaning:
    """The part of a search that scores chunks by their vectors."""

    def __init__(self, embeddings: object) -> None:
        if not isinstance(embeddings, str | Embeddings):
            raise UsageError(
                "embeddings must be a model's name or a LangChain Embeddings,"
                f" not {type(embeddings).__name__}."
            )
        self._embeddings: str | Embeddings = embeddings
        self._name = embeddings if isinstance(embeddings, str) else _name(embeddings)
        self._loading = threading.Lock()

    def vector(self, query: str) -> bytes:
        return self._embed([query[:MAX_CHARS]], query=True)[0]

    def blend(self, fresh: Fresh, asked: bytes, ranked: list[Ranked]) -> list[Ranked]:
        """`ranked`, with each score scaled to at most 1 and added to the cosine with `asked`."""
        paths = {known.id: path for path, known in fresh.known.items()}
        words = {chunk[1:]: chunk.score / ranked[0].score for chunk in ranked}
        best = list(words)[:BEST]
        prose = {
            (paths[file], start, end)
            for file, start, end in fresh.index.chunks()
            if suffix(paths[file]) in PROSE
        }
        cosines = _cosines(asked, self._vectors(fresh, [*best, *sorted(prose)], len(asked)))
        nearest = nlargest(BEST, sorted(prose & cosines.keys()), key=cosines.__getitem__)
        par = cosines[best[0]] if best else 0
        scores = dict(words)
        for chunk in {*best, *nearest}:
            lead = min(1, (cosines[chunk] - par) / MARGIN) if chunk in prose else 0
            if chunk in words or cosines[chunk] > 0:
                scores[chunk] = max(words.get(chunk, 0), lead) + cosines[chunk]
        return sorted((Ranked(score, *chunk) for chunk, score in scores.items()), key=best_first)

    def _vectors(self, fresh: Fresh, chunks: list[Chunk], size: int) -> dict[Chunk, bytes]:
        """The vectors of `chunks` that were kept, and of the first few that were not."""
        model = f"{self._name} {size}"
        places = {chunk: Passage(fresh.known[chunk[0]].id, *chunk[1:]) for chunk in chunks}
        kept = fresh.index.vectors(model)
        new = [chunk for chunk, place in places.items() if place not in kept][:NEW_CHUNKS]
        texts = ["\n".join([path, *fresh.lines(path)[a - 1 : b]])[:MAX_CHARS] for path, a, b in new]
        added = dict(zip((places[chunk] for chunk in new), self._embed(texts), strict=True))
        fresh.index.add_vectors(model, added)
        kept |= added
        return {chunk: kept[place] for chunk, place in places.items() if place in kept}

    def _embed(self, texts: list[str], *, query: bool = False) -> list[bytes]:
        """Vectors of length 1, as float32."""
        if not texts:
            return []
        with self._loading:
            if isinstance(self._embeddings, str):
                self._embeddings = OnnxEmbeddings(self._embeddings)
            model = self._embeddings
        texts = [text.encode(errors="replace").decode() for text in texts]
        try:
            vectors = map(model.embed_query, texts) if query else model.embed_documents(texts)
            return [_unit(vector) for vector in vectors]
        except Exception as error:  # someone else's code, perhaps behind a network
            raise ToolError(f"The embeddings failed: {error}. Try again.") from error


def _name(embeddings: Any) -> str:
    models = (getattr(embeddings, field, "") for field in ("model", "model_name", "model_id"))
    named = [model for model in models if model and isinstance(model, str)]
    return " ".join([type(embeddings).__module__, type(embeddings).__qualname__, *named])


def _unit(vector: Sequence[float]) -> bytes:
    length = math.hypot(*vector) or 1
    return array("f", [value / length for value in vector]).tobytes()


def _cosines(asked: bytes, vectors: dict[Chunk, bytes]) -> dict[Chunk, float]:
    query = array("f", asked).tolist()
    return {
        chunk: sum(map(operator.mul, query, array("f", vector)))
        for chunk, vector in vectors.items()
    }
