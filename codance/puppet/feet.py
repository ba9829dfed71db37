"""Keeping a puppet's feet on its floor, and still while the dancer's are. Points are x + iy, with y pointing down."""

import numpy as np
from scipy import ndimage

from codance.pose.keypoints import NECK
from codance.puppet.armature import Armature
from codance.puppet.dancer import JITTER_SECONDS, Dancer
from codance.puppet.geometry import smoothstep
from codance.puppet.room import Room

# Lengths are in the distance from the puppet's neck to its feet.
LONGEST_JUMP_SECONDS = 1.0  # feet that stay higher for longer have stepped back, and not left the floor
FLOOR_NOISE = 0.025  # a lower jump is a heel, or the detector's error
PLANTED_SPEED, PLANTED_HEIGHT = 0.35, 0.09  # a foot that is slower, a second, and lower than these is planted
PLANTED_SECONDS = 0.12  # the shortest stance or step
MAX_SLIP = 0.12  # how far a planted foot may be from where the pose has it, before it is dragged along
SMALLEST_MOVES = 0.4  # of their size, for a puppet that has no room for them
TOE_DROP_HEIGHT = 0.2  # a foot is level on the floor, and from this height on follows its shin


def plant_feet(
    armature: Armature, ankles: np.ndarray, dancer: Dancer, room: Room
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stand a puppet on the floor, which is where the picture has each foot. One with no legs glides and hops.

    Args:
        armature: The puppet's.
        ankles: [T, 2], as its pose alone has them.
        dancer: Whose feet say when the puppet's step and jump.
        room: Steps and jumps are made smaller to fit in it.

    Returns:
        How far to move the whole puppet [T], where its ankles then go [T, 2], and how freely each foot hangs [T, 2].
    """
    rest = np.array([leg.joints[2] for leg in armature.limbs[2:]])
    height = max(1.0, abs(armature.joints[NECK] - rest.mean()))
    fps, steps = dancer.fps, np.where(np.isnan(dancer.ankles).any(), 0, dancer.ankles)
    lowest = steps.imag.max(axis=1)
    span = round(LONGEST_JUMP_SECONDS * fps) | 1
    floor = ndimage.grey_closing(np.pad(lowest, span, "edge"), span)[span:-span]
    jump = (floor - lowest) * smoothstep((floor - lowest) / (FLOOR_NOISE * height) - 1)

    # It stands on its lower foot, and travels as the dancer's feet do.
    travel = steps.real.mean(axis=1) - steps[0].real.mean()
    travel *= min(_share_that_fits(-travel, room.left), _share_that_fits(travel, room.right))
    rise = jump * _share_that_fits(jump, room.above)
    shift = travel + (rest - ankles).real.mean(axis=1) + 1j * ((rest - ankles).imag.min(axis=1) - rise)
    ankles = ankles + shift[:, None]
    if not armature.has_legs:
        return shift, ankles, np.zeros(ankles.shape)

    speed = np.abs(np.gradient(steps, axis=0)) * fps if len(steps) > 1 else np.zeros(steps.shape)
    is_low = (floor[:, None] - steps.imag < PLANTED_HEIGHT * height) & (jump < FLOOR_NOISE * height)[:, None]
    is_planted = (speed < PLANTED_SPEED * height) & is_low
    feet = np.stack([_held(ankles[:, side], is_planted[:, side], rest[side], fps) for side in (0, 1)], axis=1)
    feet = ndimage.gaussian_filter1d(feet, JITTER_SECONDS * fps / 2, axis=0, mode="nearest")

    # The body goes along with both feet, and the legs make up the difference between them.
    slips = feet - ankles
    common = slips.mean(axis=1, keepdims=True)
    apart = slips - common
    feet = ankles + common + apart / np.maximum(1, np.abs(apart) / (MAX_SLIP * height))
    freedom = smoothstep((rest.imag - feet.imag) / (TOE_DROP_HEIGHT * height))
    return shift + common[:, 0], feet, freedom


def _share_that_fits(path: np.ndarray, room: float) -> float:
    return float(np.clip(room / max(path.max(), 1e-6), SMALLEST_MOVES, 1))


def _held(path: np.ndarray, is_planted: np.ndarray, rest: complex, fps: float) -> np.ndarray:
    """One foot's `path` [T], held at one spot of the floor through each stance, and never below the floor."""
    shortest = max(1, round(PLANTED_SECONDS * fps)) | 1
    is_planted = ndimage.median_filter(is_planted, 2 * shortest - 1, mode="nearest")
    stances, count = ndimage.label(is_planted)
    if count == 0:
        return path
    spots = np.asarray(ndimage.mean(path.real, stances, np.arange(1, count + 1))) + 1j * rest.imag
    frames = np.flatnonzero(is_planted)
    held = path + np.interp(np.arange(len(path)), frames, spots[stances[frames] - 1] - path[frames])
    return held.real + 1j * np.minimum(held.imag, rest.imag)
