"""A sentence model in ONNX form, from Hugging Face or from a folder."""

from pathlib import Path
from typing import Any

from jitney.errors import UsageError
from jitney.extras import require

MAX_TOKENS = 256


class OnnxEmbeddings:
    """A local model with the two methods of LangChain's `Embeddings`.

    A text's vector is its tokens' mean.
    """

    def __init__(self, name: str) -> None:
        runtime = require("onnxruntime", "semantic")
        tokenizers = require("tokenizers", "semantic")
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(_file(name, "tokenizer.json"))
            self._session = runtime.InferenceSession(
                _file(name, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # the three libraries share no base class
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(
                f"Cannot load the embeddings {name!r}: {cause} Name a Hugging Face model or a"
                " folder that has tokenizer.json and onnx/model.onnx, such as"
                " Xenova/all-MiniLM-L6-v2."
            ) from error
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

    def embed_documents(self, texts: list[str]) -> list[Any]:
        # One at a time: with no padding, a vector does not depend on its neighbours.
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> Any:
        tokens = self._tokenizer.encode(text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {slot.name: [known[slot.name]] for slot in self._session.get_inputs()}
        return self._session.run(None, inputs)[0][0].mean(axis=0)


def _file(model: str, name: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, name))
    hub = require("huggingface_hub", "semantic")
    cached = hub.try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else str(hub.hf_hub_download(model, name))
