"""A flat cartoon whose every pixel is known, dances for it, and what is drawn of it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from codance.infer import PuppetPipeline
from codance.infer.options import VideoOptions
from codance.media.canvas import Size
from support.mannequins import Mannequin, as_poses

SIZE = Size(400, 440)
WALL, SKIN, SHIRT, TROUSERS, SKIRT = (150, 190, 220), (235, 180, 140), (200, 40, 40), (40, 50, 120), (120, 40, 150)
# Of the right and left wrist and ankle, by joint.
DOTS = {4: (0, 255, 0), 7: (255, 255, 0), 10: (0, 255, 255), 13: (255, 0, 255)}
PIPELINE = PuppetPipeline(dwpose="no-such-folder/dwpose")


def pixel(point):
    return round(point.real), round(point.imag)


@dataclass(frozen=True)
class Cartoon:
    """A figure with a face, a shirt and trousers, and a dot of its own colour on each wrist and ankle."""

    height: float = 270
    feet: complex = 220 + 365j
    shirt: tuple = SHIRT
    skirt: float = 0  # how far down the legs it reaches; above 1 there are no legs to see
    has_a_hand_in_its_pocket: bool = False

    @property
    def joints(self):
        joints = Mannequin(self.height, self.feet, head=1.3).joints()
        joints[[3, 4, 6, 7]] += self.height * np.array([-0.04, -0.08, 0.04, 0.08])
        if self.has_a_hand_in_its_pocket:
            joints[3], joints[4] = joints[2] + self.height * (-0.05 + 0.15j), joints[8] + self.height * 0.05j
        return joints

    def paint(self, canvas, label=None):
        """In its colours, or all in `label`."""
        joints = self.joints

        def stroke(points, width, colour):
            line = np.array([pixel(point) for point in [*points, points[-1]]])
            cv2.polylines(canvas, [line], False, label or colour, max(1, round(width * self.height)))

        hips = joints[[8, 11]].mean()
        for leg in (joints[8:11], joints[11:14]):
            stroke(leg, 0.085, TROUSERS)
            stroke([leg[2] + 0.025j * self.height], 0.1, (30, 30, 30))
        if self.skirt:
            hem = hips + self.skirt * (joints[10] - joints[8]).imag * 1j
            corners = np.array([hips - 0.09 * self.height, hips + 0.09 * self.height, hem, hem])
            corners[2:] += self.height * np.array([0.2, -0.2])
            cv2.fillPoly(canvas, [np.array([pixel(each) for each in corners])], label or SKIRT)
        stroke(joints[[1, 0]], 0.06, SKIN)
        corner = self.height * (0.1 + 0.02j)
        cv2.rectangle(canvas, pixel(joints[1] - corner), pixel(hips + corner), label or self.shirt, -1)
        stroke([joints[0]], 0.19, SKIN)
        for eye in joints[14:16]:
            stroke([eye], 0.022, (0, 0, 0))
        for arm in (joints[2:5], joints[5:8]):
            stroke(arm, 0.06, SKIN)
            stroke(arm[:2], 0.068, self.shirt)
            stroke([arm[2] + 0.15 * (arm[2] - arm[1])], 0.07, SKIN)
        for joint, colour in DOTS.items():
            if joint < 8 or self.skirt < 1:
                stroke([joints[joint]], 0.025, colour)
        if self.has_a_hand_in_its_pocket:
            top, reach = joints[8] + 0.02j * self.height, 0.05 * self.height
            cv2.rectangle(canvas, pixel(top - reach), pixel(top + reach + 2.2j * reach), label or TROUSERS, -1)


def scene(*cartoons, size=SIZE):
    """The picture, the labels and the joints of some cartoons before a wall, from back to front."""
    picture, labels = np.full((*size, 3), WALL, np.uint8), np.zeros(size, np.uint8)
    for number, cartoon in enumerate(cartoons, 1):
        cartoon.paint(picture)
        cartoon.paint(labels, number)
    poses = [as_poses(cartoon.joints, size) for cartoon in cartoons]
    return picture, labels, replace(poses[0].join(poses), fps=None)


def perform(dance, *cartoons, size=SIZE, rigged=False, **options):
    """The frames [T, H, W, 3] and the puppets' tracks [T, P, 18], from their true joints unless they are `rigged`."""
    picture, labels, joints = scene(*(cartoons or [Cartoon()]), size=size)
    prepared = PIPELINE.preprocess(picture, dance, labels, VideoOptions(**options), None, None if rigged else joints)
    return np.stack(list(PIPELINE.draw(prepared))), prepared.poses.points


def has_colour(frames, colour, tolerance=40):
    return np.abs(frames.astype(int) - colour).max(axis=-1) < tolerance


def dot_path(frames, joint):
    """Where a joint's dot is in each frame, as x + iy."""
    return np.array([complex(*np.argwhere(each).mean(0)[::-1]) for each in has_colour(frames, DOTS[joint], 70)])


def count_pieces(frame):
    """Of whatever is not the wall, leaving out specks of a pixel or two."""
    statistics = cv2.connectedComponentsWithStats((~has_colour(frame, WALL, 25)).astype(np.uint8))[2]
    return (statistics[1:, cv2.CC_STAT_AREA] > 2).sum()
