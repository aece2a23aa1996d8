"""Few-shot accuracy: in each N-way K-shot episode, query images are classified by a support set."""

from collections.abc import Sequence

import numpy as np


def similarities(queries: np.ndarray, support: Sequence[np.ndarray]) -> np.ndarray:
    """(queries, classes) the cosine similarity to each class's prototype: its support features' mean direction."""
    return _unit(queries) @ _unit(np.stack([_unit(own).mean(0) for own in support])).T


def episode_scores(
    features: np.ndarray, labels: np.ndarray, *, ways: int, shots: Sequence[int], queries: int, episodes: int
) -> dict[str, float]:
    """Accuracy in percent, as "5-way 1-shot/accuracy", and the half-width of its 95% interval, as ".../ci95"."""
    scores = {}
    classes = [features[labels == label] for label in np.unique(labels)]
    for count in shots:
        random = np.random.default_rng(0)
        pools = [own for own in classes if len(own) > count]
        accuracies = []
        if len(pools) < ways:
            raise ValueError(
                f"{ways}-way {count}-shot episodes need {ways} classes with over {count} images each, but the split "
                f"has {len(pools)}; lower model.ways or model.shots"
            )
        for _ in range(episodes):
            chosen = [pools[index] for index in random.choice(len(pools), ways, replace=False)]
            drawn = [own[random.choice(len(own), min(count + queries, len(own)), replace=False)] for own in chosen]
            support = [own[:count] for own in drawn]
            answers = similarities(np.concatenate([own[count:] for own in drawn]), support).argmax(1)
            truth = np.repeat(np.arange(ways), [len(own) - count for own in drawn])
            accuracies.append(100 * np.mean(np.bincount(truth, answers == truth) / np.bincount(truth)))
        name = f"{ways}-way {count}-shot"
        scores[f"{name}/accuracy"] = float(np.mean(accuracies))
        scores[f"{name}/ci95"] = float(1.96 * np.std(accuracies, ddof=1) / episodes**0.5)
    return scores


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
