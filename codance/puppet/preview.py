"""A picture of the subjects' rigs, to check them by eye."""

import cv2
import numpy as np

from codance.media.pictures import with_numbers
from codance.pose.keypoints import LIMBS
from codance.pose.rigger import RIG_JOINTS, BodyPart
from codance.puppet.parts import Parts, facing_us
from codance.subjects.scene import Scene

TINTS = {
    BodyPart.TRUNK: (200, 200, 200), BodyPart.HEAD: (255, 210, 60),
    BodyPart.RIGHT_ARM: (255, 70, 70), BodyPart.LEFT_ARM: (60, 220, 90),
    BodyPart.RIGHT_LEG: (70, 130, 255), BodyPart.LEFT_LEG: (230, 80, 240),
}  # fmt: skip


def preview_rigs(scene: Scene) -> np.ndarray:
    """The dimmed picture, uint8 [H, W, 3], with each subject's parts tinted, its joints drawn, and its number."""
    assert scene.labels is not None
    preview, numbers = cv2.convertScaleAbs(scene.picture, alpha=0.4), {}
    for number, rig in scene.rigs.items():
        parts = Parts.cut(scene.picture, scene.labels, number, facing_us(rig.joints))
        for part, tint in TINTS.items():
            is_part = np.zeros(scene.labels.shape, bool)
            parts.window.mark(is_part, parts.labels == part)
            preview[is_part] = 0.65 * scene.picture[is_part] + 0.35 * np.array(tint)

        width = max(1, round(parts.size / 250))
        pixels = [(round(joint.real), round(joint.imag)) for joint in rig.joints]
        for colour, thickness in (((0, 0, 0), width + 2), ((255, 255, 255), width)):
            for parent, child in LIMBS[: RIG_JOINTS - 1]:
                cv2.line(preview, pixels[parent], pixels[child], colour, thickness, cv2.LINE_AA)
            for pixel in pixels:
                cv2.circle(preview, pixel, width + thickness, colour, -1, cv2.LINE_AA)
        numbers[number] = (rig.joints[0].real, float(np.flatnonzero((scene.labels == number).any(axis=1))[0]))
    return with_numbers(preview, numbers)
