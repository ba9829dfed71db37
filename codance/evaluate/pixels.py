"""Metrics that need no network."""

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from codance.evaluate.videos import Answer, Scores, Truth
from codance.media.canvas import Size

IDENTICAL = 100.0  # decibels
STILL = 24  # of 255: the most that a pixel of the truth changes by, and counts as still


def score_pixels(truth: Truth, answers: list[Answer]) -> list[Scores]:
    moved = np.zeros_like(truth.reference)
    for frame in truth.frames:
        moved = np.maximum(moved, cv2.absdiff(frame, truth.reference))
    is_still = cv2.dilate((moved.max(-1) > STILL).astype(np.uint8), np.ones((5, 5), np.uint8)) == 0
    regions = {"background_change": ~truth.bystanders, "bystander_change": truth.bystanders}
    regions = {name: region & is_still & (truth.labels == 0) for name, region in regions.items()}
    return [_score(truth, answer.frames, regions) for answer in answers]


def error_ratio(video: np.ndarray, truth: np.ndarray, reference: np.ndarray) -> float:
    """0 is perfect, and 1 is no better than holding the reference still."""
    return sum(map(_squared_error, video, truth)) / sum(_squared_error(reference, frame) for frame in truth)


def _score(truth: Truth, video: np.ndarray, regions: dict[str, np.ndarray]) -> Scores:
    pairs = list(zip(video, truth.frames, strict=True))
    per_frame = {"psnr": [_psnr(*pair) for pair in pairs], "ssim": [_ssim(*pair) for pair in pairs]}
    per_frame["l1"] = [cv2.absdiff(*pair).mean() for pair in pairs]
    for name, region in regions.items():
        if region.any():
            per_frame[name] = [cv2.absdiff(frame, truth.reference)[region].mean() for frame in video]
    scores = {name: float(np.mean(values)) for name, values in per_frame.items()}
    scores["l1_disco"] = scores["l1"] / Size.of(truth.reference).area
    if any((frame != truth.reference).any() for frame in truth.frames):
        scores["error_ratio"] = error_ratio(video, truth.frames, truth.reference)
    return Scores(scores)


def _squared_error(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.square(one.astype(float) - other).mean())


def _psnr(one: np.ndarray, other: np.ndarray) -> float:
    return 10 * np.log10(255**2 / error) if (error := _squared_error(one, other)) else IDENTICAL


def _ssim(one: np.ndarray, other: np.ndarray) -> float:
    return structural_similarity(*(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (one, other)))
