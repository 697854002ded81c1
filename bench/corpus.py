"""English passages and phrases from Debian's dict-gcide and wordnet-base, and their embeddings."""

import gzip
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

GCIDE = Path("/usr/share/dictd/gcide.dict.dz")
WORDNET = Path("/usr/share/wordnet")
MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 64
BATCH = 64
MIN_WORDS = 5

# Pronunciations, etymologies and source tags, none of which is prose.
GCIDE_MARKUP = re.compile(r"\\[^\\]*\\|\[[^\]]*\]|[{}]")


def synsets() -> Iterator[tuple[list[str], str]]:
    """Each WordNet entry's words and gloss."""
    for part in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part}").read_text().splitlines():
            if not line.startswith(" "):
                head, gloss = line.split("|", 1)
                fields = head.split()
                words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
                yield [re.sub(r"\(.*", "", w).replace("_", " ") for w in words], gloss.strip()


def passages() -> list[str]:
    """Distinct definitions and quotations."""
    texts = [f"{', '.join(words)}: {gloss}" for words, gloss in synsets()]
    for paragraph in gzip.decompress(GCIDE.read_bytes()).decode("latin-1").split("\n\n"):
        texts.append(" ".join(GCIDE_MARKUP.sub(" ", paragraph).split()))
    return [text for text in dict.fromkeys(texts) if len(text.split()) >= MIN_WORDS]


def phrases() -> list[str]:
    """WordNet's terms of two or more words, such as someone types into a search box."""
    return sorted({word for words, _ in synsets() for word in words if " " in word})


@cache
def load_model() -> tuple[Any, Any]:
    """The tokenizer and the ONNX session."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(texts: list[str]) -> NDArray[np.float32]:
    """Mean-pooled unit vectors, as sentence-transformers computes them."""
    tokenizer, model = load_model()
    tokens = []
    for text in texts:
        ids = [i for i in tokenizer.encode(text).ids if i != 0]
        tokens.append(ids[:-1][: MAX_TOKENS - 1] + ids[-1:])

    # Batches of equal length need no padding.
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) // BATCH)):
            input_ids = np.array([tokens[row] for row in batch], np.int64)
            feed = {
                "input_ids": input_ids,
                "attention_mask": np.ones_like(input_ids),
                "token_type_ids": np.zeros_like(input_ids),
            }
            vectors[batch] = model.run(None, feed)[0].mean(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
