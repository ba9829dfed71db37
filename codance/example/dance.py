"""A short dance that loops, written as key poses.

Points are x + iy in dancer's heights, with y downwards. Pairs are the dancer's (right, left), so our (left, right).
"""

import numpy as np
from scipy.interpolate import PchipInterpolator

from codance.media.canvas import Size
from codance.pose.keypoints import ANKLES, BODY, HIPS, NECK, STANDING, WRISTS, Poses

CANVAS = Size(720, 720)
HEIGHT = 450  # of the dancer, in pixels
ORIGIN = 360 + 660j  # the pixel between the ankles
BEATS, SECONDS = 12, 6
HEAD, SHOULDERS, ELBOWS, KNEES = [0, 14, 15, 16, 17], [2, 5], [3, 6], [9, 12]
OUTWARDS = np.array([-1, 1])
UPPER_ARM, FOREARM = np.abs(STANDING[[3, 4]] - STANDING[[2, 3]])
THIGH, SHIN = np.abs(STANDING[[9, 10]] - STANDING[[8, 9]])
KNEE_SPREAD = 0.6  # the share of a knee's bend that goes sideways; the rest comes towards the camera
HEAD_LAG, FOREARM_LAG = 0.15, 0.08  # in beats

# Places are in hundredths of the dancer's height: x to our right, the hips' dip from standing, and a foot's lift.
# Angles are in degrees: the trunk's lean to our right, and the upper arm's and forearm's outwards from hanging.
KEY_POSES = np.array([
    # beat   hips   lean  right arm  left arm  right foot  left foot
    #       x  dip        upper fore upper fore   x  lift    x  lift
    # Side steps, with swinging arms
    [0.0,   0,   6,   0,   40,  70,   40,  70,   -9,  0,     9,  0],
    [0.5,   3,   2,  -4,   70, 130,   28,  10,   -9,  0,    17,  6],
    [1.0,  10,   7,   4,   35,   0,   70, 110,   -9,  0,    24,  0],
    [1.5,  16,   2,   8,   35,  20,   90, 145,    0,  6,    24,  0],
    [2.0,  16,   6,   3,   45,  70,   55, 110,    7,  0,    24,  0],
    [2.5,  13,   2,   4,   28,  10,   70, 130,   -3,  6,    24,  0],
    [3.0,   5,   7,  -4,   70, 110,   35,   0,  -11,  0,    24,  0],
    [3.5,  -2,   2,  -8,   90, 145,   35,  20,  -11,  0,    18,  6],
    # Disco points
    [4.0,  -3,   7,   4,   45, -20,   55, 135,  -11,  0,    11,  0],
    [4.5,   5,   2,  -7,   45, -20,  140, 142,  -11,  0,    11,  0],
    [5.0,   1,   7,  -2,   55, 135,   60,  90,  -11,  0,    11,  0],
    [5.5,  -5,   2,   7,  140, 142,   45, -20,  -11,  0,    11,  0],
    # A wave overhead
    [6.0,   0,   7,   2,  110, 150,   85, 130,  -11,  0,    11,  0],
    [6.5,   5,   2,   8,  125, 165,  125, 120,  -11,  0,    11,  0],
    [7.0,   0,   7,   0,  115, 150,  115, 150,  -11,  0,    11,  0],
    [7.5,  -5,   2,  -8,  125, 120,  125, 165,  -11,  0,    11,  0],
    # Knee lifts
    [8.0,  -2,   7,   0,   70, 110,   70, 110,  -11,  0,    11,  0],
    [8.5,  -7,   2,  -6,   80, 150,   70,  40,  -11,  0,    11, 20],
    [9.0,   0,   7,   0,   50,  80,   50,  80,  -11,  0,    11,  0],
    [9.5,   7,   2,   6,   70,  40,   80, 150,  -11, 20,    11,  0],
    # A crouch, a star jump and its landing
    [10.0,  1,  13,   0,   35,  30,   35,  30,  -11,  0,    11,  0],
    [10.25, 0,   2,   0,   75,  80,   75,  80,  -11,  0,    11,  0],
    [10.4,  0,  -9,   0,  105, 115,  105, 115,  -19, 10,    19, 10],
    [10.65, 0, -15,   0,  132, 138,  132, 138,  -31, 20,    31, 20],
    [10.9,  0,  -8,   0,  115, 135,  115, 135,  -17,  9,    17,  9],
    [11.05, 0,   2,   0,   85, 115,   85, 115,   -9,  0,     9,  0],
    [11.25, 0,  11,   0,   45,  55,   45,  55,   -9,  0,     9,  0],
    [11.65, 0,   2,   0,   25,  20,   25,  20,   -9,  0,     9,  0],
])  # fmt: skip
HIPS_X, HIPS_DIP, LEAN = [1], [2], [3]  # the table's columns
UPPER_ARMS, FOREARMS, FEET_X, FEET_LIFT = [4, 6], [5, 7], [8, 10], [9, 11]


def example_dance(fps: float = 25) -> Poses:
    """Six seconds of one dancer who faces the camera, at 120 beats a minute. The last frame leads into the first."""
    beats = np.linspace(0, BEATS, round(SECONDS * fps), endpoint=False)
    pose = _pose_at(beats)
    trunk_turn = np.exp(1j * np.radians(pose[:, LEAN]))
    head_turn = np.exp(1.5j * np.radians(_pose_at(beats - HEAD_LAG)[:, LEAN]))
    pelvis = (pose[:, HIPS_X] + 1j * pose[:, HIPS_DIP]) / 100 - 1j * (THIGH + SHIN)

    points = np.zeros((len(beats), BODY), complex)
    points[:, [NECK]] = pelvis - STANDING[HIPS].mean() * trunk_turn
    points[:, HEAD] = points[:, [NECK]] + STANDING[HEAD] * head_turn
    points[:, SHOULDERS] = points[:, [NECK]] + STANDING[SHOULDERS] * trunk_turn
    points[:, ELBOWS] = points[:, SHOULDERS] + UPPER_ARM * _direction(pose[:, UPPER_ARMS])
    points[:, WRISTS] = points[:, ELBOWS] + FOREARM * _direction(_pose_at(beats - FOREARM_LAG)[:, FOREARMS])
    points[:, HIPS] = pelvis + STANDING[HIPS].real * trunk_turn
    feet = (pose[:, FEET_X] - 1j * pose[:, FEET_LIFT]) / 100
    points[:, KNEES], points[:, ANKLES] = _legs(points[:, HIPS], feet)

    pixels = ORIGIN + HEIGHT * points
    joints = np.stack([pixels.real, pixels.imag, np.ones(pixels.shape)], -1)
    return Poses(joints[:, None].astype(np.float32), CANVAS, (0,), fps)


def _pose_at(beats: np.ndarray) -> np.ndarray:
    """Rows between those of `KEY_POSES`: from [T] to [T, 12]. The curve never overshoots, so planted feet stay put."""
    loops = np.concatenate([KEY_POSES[:, 0] + shift for shift in (-BEATS, 0, BEATS)])
    return PchipInterpolator(loops, np.tile(KEY_POSES, (3, 1)))(beats)


def _direction(degrees: np.ndarray) -> np.ndarray:
    """The unit vectors of a pair of bones, from their angles outwards from hanging: [T, 2]."""
    return 1j * np.exp(-1j * OUTWARDS * np.radians(degrees))


def _legs(hips: np.ndarray, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knees and ankles of legs that reach from the hips to the feet, or as far as they can: all complex [T, 2]."""
    direction = np.exp(1j * np.angle(feet - hips))
    reach = np.minimum(np.abs(feet - hips), THIGH + SHIN)
    along = (reach**2 + THIGH**2 - SHIN**2) / (2 * reach)
    across = KNEE_SPREAD * np.sqrt(np.maximum(THIGH**2 - along**2, 0))
    return hips + (along - 1j * OUTWARDS * across) * direction, hips + reach * direction
