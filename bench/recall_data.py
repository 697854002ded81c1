"""The kinds of rows and of queries that the recall matrix combines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.datasets import Parts, Vectors

# Draws `count` vectors from the topics that `topic_seed` selects.
Sampler = Callable[[np.random.Generator, int, int], Vectors]

ROW_TOPICS, NEW_TOPICS = 1, 2
ROWS_PER_MEAN = 5
SHORT_QUERY_SCALE = 1 / 500


@dataclass(frozen=True)
class Distribution:
    sample: Sampler
    group_size: int = 1  # adjacent rows that are perturbed copies of one sampled vector
    group_noise: float = 0  # the perturbation's length, relative to the vector's


def draw_normal(random: np.random.Generator, *shape: int) -> Vectors:
    return random.standard_normal(shape, np.float32)


def normalize(vectors: Vectors) -> Vectors:
    unit_vectors: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit_vectors


def sample_topics(
    random: np.random.Generator, count: int, topic_seed: int, dim: int, topics: int, noise: float
) -> Vectors:
    centers = draw_normal(np.random.default_rng(topic_seed), topics, dim)
    return centers[random.integers(topics, size=count)] + noise * draw_normal(random, count, dim)


def sample_subspace(random: np.random.Generator, count: int, topic_seed: int) -> Vectors:
    """Unit vectors of 128 dimensions, with most of their variance in 24."""
    latent = sample_topics(random, count, topic_seed, dim=24, topics=500, noise=2)
    projected = normalize(latent @ draw_normal(np.random.default_rng(0), 24, 128))
    return normalize(projected + 0.025 * draw_normal(random, count, 128))


def sample_varying_lengths(random: np.random.Generator, count: int, topic_seed: int) -> Vectors:
    vectors = sample_topics(random, count, topic_seed, dim=64, topics=200, noise=0.7)
    vectors *= np.exp(0.15 * draw_normal(random, count, 1))
    return vectors


def sample_offset(random: np.random.Generator, count: int, topic_seed: int) -> Vectors:
    """Non-negative vectors whose common offset is several times their spread."""
    vectors = sample_topics(random, count, topic_seed, dim=96, topics=1000, noise=0.8)
    return (vectors + 4).clip(min=0)


def sample_skewed(random: np.random.Generator, count: int, topic_seed: int) -> Vectors:
    """Non-negative vectors with no topics, most of whose coordinates are near zero."""
    vectors: Vectors = random.random((count, 48), np.float32) ** 3
    return vectors


def sample_uneven_topics(random: np.random.Generator, count: int, topic_seed: int) -> Vectors:
    """Topics whose sizes follow a power law, and whose spreads differ thirtyfold."""
    topic_random = np.random.default_rng(topic_seed)
    centers = draw_normal(topic_random, 3000, 80)
    spreads = np.exp(topic_random.uniform(-3, 0.4, (len(centers), 1))).astype(np.float32)
    topics = (len(centers) * random.random(count) ** 3).astype(int)
    vectors: Vectors = centers[topics] + spreads[topics] * draw_normal(random, count, 80)
    return vectors


GENERATED = {
    "grouped": Distribution(sample_subspace, group_size=20, group_noise=0.45),
    "lengths": Distribution(sample_varying_lengths),
    "offset": Distribution(sample_offset),
    "skewed": Distribution(sample_skewed),
    "uneven": Distribution(sample_uneven_topics),
}


def generate(distribution: Distribution, row_count: int, query_count: int) -> tuple[Vectors, Parts]:
    """Rows, and queries from the rows' topics and from new ones."""
    random, size = np.random.default_rng(row_count), distribution.group_size
    rows = distribution.sample(random, -(-row_count // size), ROW_TOPICS)
    if size > 1:
        rows = np.repeat(rows, size, axis=0)[:row_count]
        scales = distribution.group_noise * np.linalg.norm(rows, axis=1, keepdims=True)
        rows += scales * normalize(draw_normal(random, *rows.shape))
    sample_queries = partial(distribution.sample, random, query_count)
    return rows, {"held-out": sample_queries(ROW_TOPICS), "new topics": sample_queries(NEW_TOPICS)}


def derive_queries(rows: Vectors, held_out: Vectors) -> Parts:
    """The kinds of queries that apply to any rows, each as many as `held_out`."""
    random, (count, dim) = np.random.default_rng(5), held_out.shape
    sampled = rows[random.integers(len(rows), size=(ROWS_PER_MEAN, count))]
    length = np.median(np.linalg.norm(held_out, axis=1))
    return {
        "means": sampled.mean(axis=0),
        "differences": sampled[0] - sampled[1],
        "short": held_out * SHORT_QUERY_SCALE,
        "random": length * normalize(draw_normal(random, count, dim)),
        "negated": -held_out,
        "masked": held_out * (random.random(held_out.shape) < 0.5),
    }
