"""The benchmark's data sets, made once and cached outside the checkout."""

import gzip
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tools.cluster import run

Vectors = NDArray[np.float32]
Parts = dict[str, Vectors]

CACHE = Path(os.environ["VDB_CACHE"])
QUERIES = 1000
K = 10
CHUNK_ROWS = 4096
SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Dataset:
    name: str
    metric: str  # l2, cosine or ip
    rows: Vectors
    queries: Parts  # by kind; none of them is among the rows
    folder: Path


def chunks(vectors: Vectors) -> Iterator[tuple[int, Vectors]]:
    """Small pieces and their first rows' positions, as a set may be larger than memory."""
    for start in range(0, len(vectors), CHUNK_ROWS):
        yield start, vectors[start : start + CHUNK_ROWS]


def make_fashion() -> Parts:
    def images(part: str) -> Vectors:
        path = Path(f"/usr/share/datasets/fashion-mnist/{part}-images-idx3-ubyte.gz")
        pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
        return pixels.reshape(-1, 784).astype(np.float32)

    return {"rows": images("train"), "held-out": images("t10k")[:QUERIES]}


def make_text(row_count: int = 300_000) -> Parts:
    from bench import corpus  # only this set needs the model's runtime

    random = np.random.default_rng(1)
    passages, phrases = corpus.passages(), corpus.phrases()
    chosen = random.permutation(len(passages))[: row_count + QUERIES]
    # The rows keep the dictionaries' order, since real tables are not shuffled either.
    return {
        "rows": corpus.embed([passages[i] for i in np.sort(chosen[QUERIES:])]),
        "held-out": corpus.embed([passages[i] for i in chosen[:QUERIES]]),
        "phrases": corpus.embed([phrases[i] for i in random.permutation(len(phrases))[:QUERIES]]),
    }


def hold_out(vectors: Vectors) -> Parts:
    order = np.random.default_rng(4).permutation(len(vectors))
    return {"rows": vectors[np.sort(order[QUERIES:])], "held-out": vectors[order[:QUERIES]]}


def make_words() -> Parts:
    """The word vectors of spaCy's large English model."""
    with tempfile.TemporaryDirectory() as folder:
        create = ("micromamba", "create", "--yes", "--no-deps", "--prefix", f"{folder}/model")
        run(*create, "--override-channels", "-c", "conda-forge", "spacy-model-en_core_web_lg=3.8.0")
        vectors = np.load(next(Path(folder).rglob("vocab/vectors")))
    return hold_out(vectors[vectors.any(axis=1)])


def make_photos() -> Parts:
    """SIFT descriptors of the largest picture of each of KDE's and MATE's wallpapers."""
    import cv2  # only this set needs it

    paths = sorted(Path("/usr/share/backgrounds/mate/nature").glob("*.jpg"))
    for folder in sorted(Path("/usr/share/wallpapers").glob("*/contents/images")):
        paths.append(max(folder.iterdir(), key=lambda path: path.stat().st_size))
    sift = cv2.SIFT.create(nfeatures=60_000, contrastThreshold=0.02)
    found = [sift.detectAndCompute(cv2.imread(str(path)), None)[1] for path in paths]
    return hold_out(np.concatenate([each for each in found if each is not None]))


def generator(dim: int) -> Callable[[int], Vectors]:
    """Overlapping clusters of uneven size and spread in 96 latent dimensions, plus noise in all."""
    random = np.random.default_rng(2)
    clusters, latent = 2000, 96
    centres = random.standard_normal((clusters, latent), np.float32)
    spreads = random.uniform(0.8, 1.3, (clusters, 1)).astype(np.float32)
    weights = random.lognormal(0, 0.7, clusters)
    spectrum = np.arange(1, latent + 1, dtype=np.float32)[:, None] ** -0.35
    basis = spectrum * random.standard_normal((latent, dim), np.float32)

    def draw(count: int) -> Vectors:
        member = random.choice(clusters, count, p=weights / weights.sum())
        offsets = spreads[member] * random.standard_normal((count, latent), np.float32)
        points: Vectors = (centres[member] + offsets) @ basis
        points += random.standard_normal((count, dim), np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points

    return draw


def make_generated() -> Parts:
    draw = generator(768)
    return {"rows": np.concatenate([draw(50_000) for _ in range(20)]), "held-out": draw(QUERIES)}


def make_sample(name: str) -> Parts:
    """SAMPLE_ROWS random rows of another set, in their original order, and its queries."""
    data = load(name)
    chosen = np.random.default_rng(5).choice(len(data.rows), SAMPLE_ROWS, replace=False)
    return {"rows": data.rows[np.sort(chosen)], **data.queries}


BUILT_IN: dict[str, tuple[str, Callable[[], Parts]]] = {
    "fashion": ("l2", make_fashion),
    "text": ("cosine", make_text),
    "words": ("cosine", make_words),
    "photos": ("l2", make_photos),
    "generated": ("cosine", make_generated),
    "text-100k": ("cosine", partial(make_text, SAMPLE_ROWS)),
    "words-100k": ("cosine", partial(make_sample, "words")),
    "photos-100k": ("l2", partial(make_sample, "photos")),
}


def cached(name: str, metric: str, key: str, write: Callable[[Path], None]) -> Dataset:
    """The set stored under `key`, where `write` first puts rows.npy and a file of each kind."""
    folder = CACHE / "data" / key
    if not folder.exists():
        print(f"making the {name} set in {folder}", file=sys.stderr)
        incomplete = folder.with_suffix(".partial")
        incomplete.mkdir(parents=True, exist_ok=True)
        try:
            write(incomplete)
            incomplete.rename(folder)
        finally:
            shutil.rmtree(incomplete, ignore_errors=True)
    parts = {path.stem: np.load(path, mmap_mode="r") for path in sorted(folder.glob("*.npy"))}
    return Dataset(name, metric, parts.pop("rows"), parts, folder)


def load(name: str) -> Dataset:
    metric, make = BUILT_IN[name]

    def write(folder: Path) -> None:
        for part, vectors in make().items():
            np.save(folder / f"{part}.npy", vectors)

    return cached(name, metric, name, write)
