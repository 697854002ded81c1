"""A user's own vectors, from a NumPy array or an ann-benchmarks file."""

import hashlib
import sys
from pathlib import Path

import h5py
import numpy as np

from bench import datasets
from bench.datasets import BUILT_IN, QUERIES, Dataset, K, Vectors, cached, chunks
from bench.methods import Method

SETS = f"{', '.join(BUILT_IN)}, or a .npy or .hdf5 file"
MAX_DIM = 16_000
MIN_ROWS = 10 * K
ANN_METRICS = {"euclidean": "l2", "angular": "cosine", "cosine": "cosine", "dot": "ip", "ip": "ip"}


def check_shape(what: str, array: Vectors, min_rows: int) -> None:
    if array.ndim != 2 or len(array) < min_rows or not 1 <= array.shape[1] <= MAX_DIM:
        raise ValueError(
            f"{what} has shape {array.shape}; expected (rows, dimensions), "
            f"with at least {min_rows} rows and 1 to {MAX_DIM} dimensions"
        )
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{what} holds {array.dtype}; expected real numbers")


def finite(what: str, array: Vectors, first_row: int = 0) -> Vectors:
    with np.errstate(over="ignore"):
        vectors = np.asarray(array, np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise ValueError(f"row {first_row + bad[0]} of {what} is not finite in single precision")
    return vectors


def save_rows(folder: Path, what: str, array: Vectors, without: list[int]) -> None:
    keep = np.ones(len(array), bool)
    keep[without] = False
    shape = (len(array) - len(without), array.shape[1])
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, shape)
    end = 0
    for start, chunk in chunks(array):
        kept = finite(what, chunk, start)[keep[start : start + len(chunk)]]
        rows[end : end + len(kept)] = kept
        end += len(kept)
    rows.flush()


def write_npy(path: Path, folder: Path) -> None:
    """Rows drawn at random become the queries, and stay out of the table."""
    array = np.lib.format.open_memmap(path, "r")
    check_shape("the array", array, MIN_ROWS)
    count = min(QUERIES, len(array) // 10)
    held_out = np.random.default_rng(3).choice(len(array), count, replace=False).tolist()
    save_rows(folder, "the array", array, held_out)
    np.save(folder / "held-out.npy", np.asarray(array[held_out], np.float32))


def write_hdf5(path: Path, folder: Path) -> None:
    with h5py.File(path) as file:
        if "train" not in file or "test" not in file:
            raise ValueError(f'expected the arrays "train" and "test", found {list(file)}')
        train, test = file["train"], file["test"]
        check_shape('"train"', train, MIN_ROWS)
        check_shape('"test"', test, 1)
        if train.shape[1] != test.shape[1]:
            raise ValueError(f'"train" has {train.shape[1]} dimensions, "test" {test.shape[1]}')
        np.save(folder / "held-out.npy", finite('"test"', test[:QUERIES]))
        save_rows(folder, '"train"', train, [])


def hdf5_metric(path: Path) -> str:
    with h5py.File(path) as file:
        distance = file.attrs.get("distance")
    if distance not in ANN_METRICS:
        raise ValueError(f"its distance is {distance!r}; choose l2, cosine or ip with METRIC")
    return ANN_METRICS[distance]


def load(path: Path, metric: str | None) -> Dataset:
    """Raises ValueError or OSError for a file that cannot be used."""
    if path.suffix == ".npy":
        write, metric = write_npy, metric or "l2"
    elif path.suffix in (".hdf5", ".h5"):
        write, metric = write_hdf5, metric or hdf5_metric(path)
    else:
        raise ValueError(f"expected {SETS}")
    identity = f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}"
    key = f"file-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    return cached(path.name, metric, key, lambda folder: write(path, folder))


def open_set(name: str, metric: str | None, methods: list[Method]) -> Dataset:
    if name in BUILT_IN:
        return datasets.load(name)
    try:
        data = load(Path(name).expanduser(), metric)
    except (ValueError, OSError) as error:
        sys.exit(f"{name}: {error}")
    if all(data.rows.shape[1] > method.max_dim for method in methods):
        sys.exit(f"{name}: none of the chosen methods indexes {data.rows.shape[1]} dimensions")
    return data
