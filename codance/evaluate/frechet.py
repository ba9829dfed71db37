"""The Fréchet distance between two Gaussians, each fitted to features as they come, so that memory does not grow."""

import numpy as np


class Moments:
    """The running count, mean [D] and scatter matrix [D, D] of feature vectors."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = np.zeros(())
        self.scatter = np.zeros(())  # the sum of outer products about the mean

    def add(self, features: np.ndarray, repeats: int = 1) -> None:
        """Take in features [N, D], each counted `repeats` times, by Chan's pairwise update."""
        added = len(features) * repeats
        total = self.count + added
        batch_mean = features.mean(0, dtype=float)
        shift = batch_mean - self.mean
        within_batch = (features - batch_mean) * np.sqrt(repeats)
        between_means = shift * np.sqrt(self.count * added / total)
        rows = np.vstack([within_batch, between_means])
        self.scatter = self.scatter + rows.T @ rows
        self.mean = self.mean + shift * added / total
        self.count = total

    def covariance_root(self) -> np.ndarray:
        """Return R [D, rank] such that R @ R.T is the covariance, less directions that hold only rounding error."""
        values, vectors = np.linalg.eigh(self.scatter / (self.count - 1))
        is_real = values > values.max() * len(values) * np.finfo(float).eps
        return vectors[:, is_real] * np.sqrt(values[is_real])


def frechet_distance(one: Moments, other: Moments) -> float:
    """Return |m1 - m2|² + tr(C1) + tr(C2) - 2 tr(sqrt(C1 C2)), for the means m and covariances C.

    The last trace is a sum of singular values. The usual matrix square root fails with fewer samples than features.
    """
    first, second = one.covariance_root(), other.covariance_root()
    mean_term = np.square(one.mean - other.mean).sum()
    traces = np.square(first).sum() + np.square(second).sum()
    cross_trace = np.linalg.svd(first.T @ second, compute_uv=False).sum()
    return max(0.0, float(mean_term + traces - 2 * cross_trace))
