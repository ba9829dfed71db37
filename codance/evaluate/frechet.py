"""The distance between two Gaussians, each fitted to features as they come, so that memory does not grow."""

import numpy as np


class Moments:
    def __init__(self) -> None:
        self.count, self.mean, self.scatter = 0, np.zeros(()), np.zeros(())

    def add(self, features: np.ndarray) -> None:
        """sample x feature"""
        mean = features.mean(0, dtype=float)
        shift, centred, total = mean - self.mean, features - mean, self.count + len(features)
        rows = np.vstack([centred, shift * (self.count * len(features) / total) ** 0.5])
        self.scatter = self.scatter + rows.T @ rows
        self.count, self.mean = total, self.mean + shift * len(features) / total

    def root(self) -> np.ndarray:
        """R with R R' the covariance. Directions in which there is only rounding error are left out."""
        values, vectors = np.linalg.eigh(self.scatter / (self.count - 1))
        real = values > values.max() * len(values) * np.finfo(float).eps
        return vectors[:, real] * np.sqrt(values[real])


def frechet_distance(one: Moments, other: Moments) -> float:
    """The usual matrix square root fails with fewer samples than features; singular values do not."""
    first, second = one.root(), other.root()
    shared = np.linalg.svd(first.T @ second, compute_uv=False).sum()
    return max(0.0, float(np.square(one.mean - other.mean).sum() + (first**2).sum() + (second**2).sum() - 2 * shared))
