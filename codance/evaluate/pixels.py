"""Metrics that need no network: PSNR, SSIM, L1, the error ratio, and change where nothing should move."""

from collections.abc import Collection, Sequence
from statistics import fmean

import cv2
import numpy as np

from codance.core.errors import CodanceError
from codance.evaluate.frames import mean_squared_error
from codance.evaluate.videos import Answer, Scores, Truth
from codance.media.canvas import Size
from codance.pose.keypoints import Poses

ERROR_METRICS = ("psnr", "ssim", "l1", "l1_disco", "error_ratio")
CHANGE_METRICS = ("background_change", "bystander_change")

MAX_PSNR = 100.0  # decibels
ROUNDING_MSE = 1 / 12  # of rounding to 8 bits, which is 58.9 dB
SSIM_WINDOW = 7  # pixels
SSIM_C1, SSIM_C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
MAX_STILL_CHANGE = 24  # of 255: a pixel of the truth that never changes by more counts as still
MIN_JOINT_CHANGE = 40  # of 255
ELBOWS_AND_WRISTS = [3, 4, 6, 7]  # indices into `JOINTS`


def score_pixels(
    truth: Truth, answers: list[Answer], metrics: Collection[str] = ERROR_METRICS + CHANGE_METRICS
) -> list[Scores]:
    """Score each answer on those of `metrics` that need no network. The others are not computed."""
    regions = _still_regions(truth) if set(CHANGE_METRICS) & set(metrics) else {}
    masks = {name: region.astype(np.uint8) for name, region in regions.items() if name in metrics and region.any()}
    if not (masks or set(ERROR_METRICS) & set(metrics)):
        return [Scores() for _ in answers]
    # One pass over all the videos, since decoding costs more than most metrics do.
    per_frame: list[list[dict[str, float]]] = [[] for _ in answers]
    videos = [truth.scored(truth.frames), *(truth.scored(answer.frames) for answer in answers)]
    for true_frame, *frames in zip(*videos, strict=True):
        for measured, frame in zip(per_frame, frames, strict=True):
            measured.append(_measure_frame(frame, true_frame, truth.reference, masks, "ssim" in metrics))
    return [Scores(_summarise(measured, Size.of(truth.reference), metrics)) for measured in per_frame]


def error_ratio(video: np.ndarray, truth: np.ndarray, reference: np.ndarray) -> float:
    """Return the squared error of `video` over that of holding the reference still: 0 is perfect, and 1 is no better.

    video, truth: [T, H, W, 3]; reference: [H, W, 3].
    """
    return sum(map(mean_squared_error, video, truth)) / sum(mean_squared_error(reference, frame) for frame in truth)


def arms_drawn(video: np.ndarray, truth: np.ndarray, reference: np.ndarray, poses: Poses) -> np.ndarray:
    """Whether each elbow and wrist that has moved is drawn in `video`, as bool [N]. Its mean measures sharpness.

    A joint has moved if its pixel in the truth differs from the reference by over 40 of 255 in some channel. It is
    drawn if the video is within a third of that difference. A blur lowers the squared error, but fails this.

    video, truth: [T, H, W, 3]; reference: [H, W, 3]; poses: the truth's.
    """
    joints = poses.joints[:, :, ELBOWS_AND_WRISTS]
    in_view = ((joints[..., :2] >= 0) & (joints[..., :2] < poses.size[::-1])).all(axis=-1)
    is_seen = in_view & poses.visible[:, :, ELBOWS_AND_WRISTS]
    frame, (x, y) = np.nonzero(is_seen)[0], joints[is_seen][:, :2].astype(int).T
    true_colours = truth[frame, y, x].astype(float)
    change = np.abs(true_colours - reference[y, x]).max(axis=-1)
    error = np.abs(true_colours - video[frame, y, x]).max(axis=-1)
    return (error <= change / 3)[change > MIN_JOINT_CHANGE]


def mean_psnr(frame_errors: Sequence[float]) -> float:
    """Return the mean PSNR in decibels, from each frame's MSE.

    PSNR grows without bound as a frame's error nears 0, so one exact frame would outweigh many poor ones. A frame
    therefore counts as no better than rounding to 8 bits, unless the whole video is.
    """
    least = min(ROUNDING_MSE, fmean(frame_errors))
    return fmean(_psnr(max(error, least)) for error in frame_errors)


def ssim(one: np.ndarray, other: np.ndarray) -> float:
    """Return the SSIM of two uint8 pictures [H, W] as scikit-image defines it by default, in a fraction of its time."""
    if min(one.shape) < SSIM_WINDOW:
        raise CodanceError(f"SSIM needs pictures of at least {SSIM_WINDOW} pixels a side")
    count, inside = SSIM_WINDOW**2, slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2))

    def sums(values: np.ndarray) -> np.ndarray:
        """Over each window that lies within the picture. As integers, they and their products are exact."""
        return cv2.boxFilter(values, cv2.CV_32S, (SSIM_WINDOW,) * 2, normalize=False)[inside, inside]

    x, y = one.astype(np.uint16), other.astype(np.uint16)
    sum_x, sum_y = sums(one), sums(other)
    product, squares = sum_x * sum_y, sum_x * sum_x + sum_y * sum_y  # of the means, times count ** 2
    covariance = count * sums(x * y) - product  # with `variances`, times count * (count - 1)
    variances = count * (sums(x * x) + sums(y * y)) - squares
    c1, c2 = SSIM_C1 * count**2, SSIM_C2 * count * (count - 1)
    numerator = ((2 * product).astype(np.float32) + c1) * ((2 * covariance).astype(np.float32) + c2)
    return cv2.mean(numerator / ((squares.astype(np.float32) + c1) * (variances.astype(np.float32) + c2)))[0]


def _psnr(error: float) -> float:
    return min(MAX_PSNR, float(10 * np.log10(255**2 / error))) if error else MAX_PSNR


def _measure_frame(
    frame: np.ndarray, true_frame: np.ndarray, reference: np.ndarray, masks: dict[str, np.ndarray], with_ssim: bool
) -> dict[str, float]:
    """One frame's errors, and its mean absolute change from the reference within each of `masks`, from 0 to 255."""
    values = {
        "mse": mean_squared_error(frame, true_frame),
        "still_mse": mean_squared_error(reference, true_frame),
        "l1": cv2.norm(frame, true_frame, cv2.NORM_L1) / frame.size,
    }
    if with_ssim:
        values["ssim"] = ssim(_grey(frame), _grey(true_frame))
    for name, mask in masks.items():
        values[name] = cv2.norm(frame, reference, cv2.NORM_L1, mask) / (3 * cv2.countNonZero(mask))
    return values


def _summarise(frames: list[dict[str, float]], size: Size, metrics: Collection[str]) -> dict[str, float]:
    """A video's `metrics`, from what was measured of each frame."""
    values = {name: fmean(frame[name] for frame in frames) for name in frames[0]}
    values["psnr"] = mean_psnr([frame["mse"] for frame in frames])
    values["l1_disco"] = values["l1"] / size.area
    values["error_ratio"] = values["mse"] / values["still_mse"]
    return {name: values[name] for name in (*ERROR_METRICS, *CHANGE_METRICS) if name in metrics and name in values}


def _still_regions(truth: Truth) -> dict[str, np.ndarray]:
    """Return, for each change metric, the pixels outside the subjects where the truth stays still, as bool [H, W]."""
    largest_change = np.zeros_like(truth.reference)
    for frame in truth.frames:
        largest_change = np.maximum(largest_change, cv2.absdiff(frame, truth.reference))
    has_moved = (largest_change.max(-1) > MAX_STILL_CHANGE).astype(np.uint8)
    is_still = (cv2.dilate(has_moved, np.ones((5, 5), np.uint8)) == 0) & (truth.labels == 0)
    return {"background_change": is_still & ~truth.bystanders, "bystander_change": is_still & truth.bystanders}


def _grey(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
