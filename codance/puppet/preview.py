"""A picture of the subjects' rigs, to check them by eye."""

from collections.abc import Mapping

import cv2
import numpy as np

from codance.media.pictures import with_numbers
from codance.pose.keypoints import LIMBS
from codance.pose.rigger import RIG_JOINTS, BodyPart, Rig
from codance.puppet.parts import Parts, facing_us

TINTS = {
    BodyPart.TRUNK: (200, 200, 200), BodyPart.HEAD: (255, 210, 60),
    BodyPart.RIGHT_ARM: (255, 70, 70), BodyPart.LEFT_ARM: (60, 220, 90),
    BodyPart.RIGHT_LEG: (70, 130, 255), BodyPart.LEFT_LEG: (230, 80, 240),
}  # fmt: skip


def preview_rigs(picture: np.ndarray, labels: np.ndarray, rigs: Mapping[int, Rig]) -> np.ndarray:
    """The dimmed picture, uint8 [H, W, 3], with each subject's parts tinted, and it and its joints numbered."""
    preview, numbers = cv2.convertScaleAbs(picture, alpha=0.4), {}
    for number, rig in rigs.items():
        parts = Parts.cut(picture, labels, number, facing_us(rig.joints))
        for part, tint in TINTS.items():
            is_part = np.zeros(labels.shape, bool)
            parts.window.mark(is_part, parts.labels == part)
            preview[is_part] = 0.65 * picture[is_part] + 0.35 * np.array(tint)

        width = max(1, round(parts.size / 250))
        pixels = [(round(joint.real), round(joint.imag)) for joint in rig.joints]
        for colour, thickness in (((0, 0, 0), width + 2), ((255, 255, 255), width)):
            for parent, child in LIMBS[: RIG_JOINTS - 1]:
                cv2.line(preview, pixels[parent], pixels[child], colour, thickness, cv2.LINE_AA)
            for joint, (x, y) in enumerate(pixels):
                cv2.circle(preview, (x, y), width + thickness, colour, -1, cv2.LINE_AA)
                place = (x + 3 * width, y - 2 * width)
                cv2.putText(
                    preview,
                    str(joint),
                    place,
                    cv2.FONT_HERSHEY_SIMPLEX,
                    0.2 + width / 8,
                    colour,
                    thickness,
                    cv2.LINE_AA,
                )
        numbers[number] = (rig.joints[0].real, float(np.flatnonzero((labels == number).any(axis=1))[0]))
    return with_numbers(preview, numbers)
