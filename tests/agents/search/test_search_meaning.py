import pytest
from needs import missing

from jitney.agents.search.meaning import NEW_CHUNKS
from jitney.agents.search.searcher import Searcher
from jitney.errors import ToolError, UsageError

HANDBOOK = {
    "a.md": "Staff get 25 days of annual leave, and may carry five days of holiday forward.",
    "b.md": "Turn the server off before you replace a disk.",
    "c.md": "The build's run time is about four minutes.",
    "d.md": "Send receipts for meals to the finance team.",
}


class Topics:
    """Embeddings that know one topic."""

    def __init__(self):
        self.embedded = []

    def embed_query(self, text):
        return [3.0, 0.0] if "leave" in text or "vacation" in text else [0.0, 2.0]

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(text) for text in texts]


def test_time_off_finds_annual_leave(folder, cache, paths):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        missing(f"the model cannot be downloaded: {error}")
    tree = folder(HANDBOOK)
    assert "a.md" not in paths(tree, "time off")
    searcher = Searcher(cache, "Xenova/all-MiniLM-L6-v2")
    found = [hit.path for hit in searcher.search(tree, "time off", limit=3)]
    assert "a.md" in found  # beside the two pages that have one of the words
    assert searcher.search(tree, "vacation")[0].path == "a.md"
    assert searcher.search(tree, "get money back for lunch")[0].path == "d.md"


def test_vectors_are_kept_until_their_file_changes(folder, cache):
    topics = Topics()
    assert Searcher(cache, topics).search(folder(HANDBOOK), "vacation")[0].path == "a.md"
    topics.embedded.clear()
    tree = folder({"a.md": "Gone.", "b.md": "Sick leave."})
    assert [hit.path for hit in Searcher(cache, topics).search(tree, "vacation")] == ["b.md"]
    assert topics.embedded == ["a.md\nGone.", "b.md\nSick leave."]


def test_a_query_embeds_a_bounded_number_and_the_next_goes_on(folder, cache):
    topics = Topics()
    searcher = Searcher(cache, topics)
    tree = folder({f"{n}.md": "filler" for n in range(NEW_CHUNKS + 5)} | {"z.md": "leave"})
    assert searcher.search(tree, "vacation") == []
    assert len(topics.embedded) == NEW_CHUNKS
    assert searcher.search(tree, "vacation")[0].path == "z.md"


def test_code_is_embedded_only_where_words_found_it(folder, cache):
    topics = Topics()
    tree = folder({"a.py": "days = 1", "b.py": "days = leave", "c.py": "leave"})
    hits = Searcher(cache, topics).search(tree, "vacation days")
    assert [hit.path for hit in hits] == ["b.py", "a.py"]
    assert len(topics.embedded) == 2


def test_bad_embeddings(folder, root, cache):
    with pytest.raises(UsageError, match="not int"):
        Searcher(cache, 3)
    with pytest.raises(UsageError, match=r"tokenizer\.json"):
        Searcher(cache, str(root)).search(folder(HANDBOOK), "leave")
    broken = Topics()
    broken.embed_documents = lambda texts: 1 / 0
    with pytest.raises(ToolError, match="embeddings failed"):
        Searcher(cache, broken).search(folder(HANDBOOK), "leave")
