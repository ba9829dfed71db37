"""Our joint layout, and `Poses`: the skeletons of several people over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Crop, Fit, Size, centring_offset
from codance.media.timing import at_rate, evenly_timed
from codance.pose.skeletons import Skeletons

JOINTS = (
    "nose", "neck", "right shoulder", "right elbow", "right wrist", "left shoulder", "left elbow", "left wrist",
    "right hip", "right knee", "right ankle", "left hip", "left knee", "left ankle",
    "right eye", "left eye", "right ear", "left ear",
)  # fmt: skip
# (parent, child) in OpenPose's drawing order, in which a joint is a child before it is a parent.
LIMBS = (
    (1, 2), (1, 5), (2, 3), (3, 4), (5, 6), (6, 7), (1, 8), (8, 9), (9, 10), (1, 11), (11, 12), (12, 13),
    (1, 0), (0, 14), (14, 16), (0, 15), (15, 17),
)  # fmt: skip
PARENTS, CHILDREN = np.array(LIMBS).T
BODY, NECK = len(JOINTS), 1
WRISTS, HIPS, ANKLES = [4, 7], [8, 11], [10, 13]  # right, left
# After the body may come the toes and then the hands, each left before right, as in COCO-WholeBody.
FEET, HANDS = [18, 19], np.arange(20, 62).reshape(2, 21)
WHOLE_BODY = 62
MIRRORED = [0, 1, 5, 6, 7, 2, 3, 4, 11, 12, 13, 8, 9, 10, 15, 14, 17, 16, *FEET[::-1], *HANDS[::-1].ravel().tolist()]
# A person of height 1 who faces us, with the neck at the origin, as x + iy.
STANDING = np.array([
    -0.10j, 0, -0.10, -0.10 + 0.17j, -0.10 + 0.33j, 0.10, 0.10 + 0.17j, 0.10 + 0.33j,
    -0.06 + 0.31j, -0.06 + 0.55j, -0.06 + 0.78j, 0.06 + 0.31j, 0.06 + 0.55j, 0.06 + 0.78j,
    -0.03 - 0.13j, 0.03 - 0.13j, -0.06 - 0.11j, 0.06 - 0.11j,
])  # fmt: skip
BODY_LIMBS = 12  # the rest are the head's
MIN_CONFIDENCE = 0.3  # a joint below it is not visible
MAX_SIDE = 65_536  # of a canvas, in pixels
UNISON_RADIANS = 0.1  # the mean angle between two dancers' limbs, up to which they are in unison


class MissingFrameRate(CodanceError):
    """Keypoints are to be played in time, but nothing says how many frames they have a second."""


def limb_visibility(joints: np.ndarray) -> np.ndarray:
    """Whether both ends of each of `LIMBS` are visible: from joints [..., J, 3] to bool [..., 17]."""
    visible = joints[..., :BODY, 2] >= MIN_CONFIDENCE
    return visible[..., PARENTS] & visible[..., CHILDREN]


def limb_lengths(joints: np.ndarray) -> np.ndarray:
    """The length of each of `LIMBS` in pixels, or 0 where it is not visible: from [..., J, 3] to [..., 17]."""
    points = joints[..., :BODY, 0] + 1j * joints[..., :BODY, 1]
    return np.abs(points[..., CHILDREN] - points[..., PARENTS]) * limb_visibility(joints)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Poses:
    """The skeletons of P tracks over T frames, with OpenPose's J = 18 joints or the whole body's J = 62.

    A track is one person. An absent joint has confidence 0.

    Poses made from `Skeletons`, as those read from a file are, stay sparse through the methods that return `Poses`.
    The dense arrays (`joints`, `visible`, `points`, `limbs`) and `dataclasses.replace` take memory for T x P
    skeletons, so choose the tracks or frames first where many people may come and go.
    """

    joints: np.ndarray  # [T, P, J, 3]: x and y in pixels of `size`, and confidence
    size: Size
    ids: tuple[int, ...]  # each track's `person_id`
    fps: float | None

    def __init__(
        self, joints: np.ndarray | Skeletons, size: Size, ids: tuple[int, ...], fps: float | None = None
    ) -> None:
        storage = "_sparse" if isinstance(joints, Skeletons) else "joints"
        vars(self).update({storage: joints}, size=size, ids=ids, fps=fps)

    @cached_property  # type: ignore[no-redef]
    def joints(self) -> np.ndarray:
        """The dense array, built on first use. It is the storage from then on, so changes to it are kept."""
        skeletons = vars(self)["_sparse"]
        return skeletons.to_table(skeletons.joints)

    @property
    def _stored(self) -> np.ndarray | Skeletons:
        return vars(self)["joints" if "joints" in vars(self) else "_sparse"]

    @property
    def skeletons(self) -> Skeletons:
        """The skeletons that exist, each with its frame and track."""
        stored = self._stored
        return stored if isinstance(stored, Skeletons) else Skeletons.from_dense(stored)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The tracks of all the parts, with ids from 0. The parts have the same length and canvas."""
        tables = [part.skeletons for part in parts]
        if len({table.frame_count for table in tables}) > 1:
            raise ValueError("poses of different lengths cannot be joined")
        joint_count = max(table.joints.shape[1] for table in tables)
        joints, tracks, track_count = [], [], 0
        for table in tables:
            joints.append(np.pad(table.joints, ((0, 0), (0, joint_count - table.joints.shape[1]), (0, 0))))
            tracks.append(table.tracks + track_count)
            track_count += table.track_count
        frames = np.concatenate([table.frames for table in tables])
        joined = Skeletons(np.concatenate(joints), frames, np.concatenate(tracks), len(parts[0]), track_count)
        return cls(joined.in_order(), parts[0].size, tuple(range(track_count)), parts[0].fps)

    def __repr__(self) -> str:
        return f"Poses({len(self)} frames, size={self.size}, ids={self.ids}, fps={self.fps})"

    def __len__(self) -> int:
        stored = self._stored
        return stored.frame_count if isinstance(stored, Skeletons) else len(stored)

    def __getitem__(self, frames: slice | Sequence[int] | np.ndarray) -> Self:
        stored = self._stored
        chosen = stored.at_frames(np.arange(len(self))[frames]) if isinstance(stored, Skeletons) else stored[frames]
        return type(self)(chosen, self.size, self.ids, self.fps)

    @property
    def visible(self) -> np.ndarray:
        """Whether each joint is visible: bool [T, P, J]."""
        return self.joints[..., 2] >= MIN_CONFIDENCE

    @property
    def points(self) -> np.ndarray:
        """Each joint as x + iy, in pixels: complex [T, P, J]."""
        return self.joints[..., 0] + 1j * self.joints[..., 1]

    @property
    def limbs(self) -> np.ndarray:
        """The vector from each limb's parent joint to its child, as x + iy: complex [T, P, 17]."""
        points = self.points
        return points[..., CHILDREN] - points[..., PARENTS]

    @property
    def visible_limbs(self) -> np.ndarray:
        """Whether both ends of each limb are visible: bool [T, P, 17]."""
        return limb_visibility(self.joints)

    @property
    def present(self) -> np.ndarray:
        """Whether enough of each track shows to draw a limb: bool [T, P]."""
        skeletons = self.skeletons
        return skeletons.to_table(np.asarray(limb_visibility(skeletons.joints).any(-1)))

    @property
    def dancers(self) -> list[int]:
        """The numbers, as users see them, of the tracks that ever show."""
        return [self.ids[track] + 1 for track in np.flatnonzero(self.present.any(0))]

    @property
    def head_count(self) -> int:
        """The most people in any one frame, which is fewer than the tracks if people come and go."""
        return int(self.present.sum(1).max(initial=0))

    @property
    def in_unison(self) -> bool:
        """Whether every track's limbs point the way the best-seen track's do, wherever both show."""
        limbs, seen = self.limbs[..., :BODY_LIMBS], self.visible_limbs[..., :BODY_LIMBS]
        lead = [seen.sum((0, 2)).argmax()]
        shared = seen & seen[:, lead]
        angles = np.abs(np.angle(limbs * limbs[:, lead].conj())) * shared
        return bool((angles.sum((0, 2)) <= UNISON_RADIANS * shared.sum((0, 2))).all())

    def track(self, index: int | np.integer) -> Self:
        """One track alone, by its index among the P. It keeps its id."""
        stored, track = self._stored, range(len(self.ids))[index]
        ids = (self.ids[track],)
        if not isinstance(stored, Skeletons):
            return type(self)(stored[:, [track]], self.size, ids, self.fps)
        own = stored.select(stored.tracks == track)
        return type(self)(replace(own, tracks=np.zeros_like(own.tracks), track_count=1), self.size, ids, self.fps)

    def lead(self) -> Self:
        """The lead dancer: the largest track, of those that show at least half as much as any."""
        skeletons = self.skeletons
        shown = np.bincount(skeletons.tracks, limb_visibility(skeletons.joints).sum(1), skeletons.track_count)
        sizes = np.bincount(skeletons.tracks, limb_lengths(skeletons.joints).sum(1), skeletons.track_count)
        return self.track(np.where(shown >= 0.5 * shown.max(), sizes, 0).argmax())

    def mirrored(self) -> Self:
        """The poses flipped left to right on their canvas, with left and right joints swapped."""
        skeletons = self.skeletons
        joints = skeletons.joints[:, MIRRORED[: skeletons.joints.shape[1]]]
        joints[..., 0] = self.size.width - joints[..., 0]
        return type(self)(replace(skeletons, joints=joints), self.size, self.ids, self.fps)

    def visible_points(self) -> np.ndarray:
        """The (x, y) of every visible joint of every skeleton: [N, 2]."""
        joints = self.skeletons.joints
        return joints[joints[..., 2] >= MIN_CONFIDENCE][:, :2]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest (x, y) of any visible joint."""
        points = self.visible_points()
        return points.min(0), points.max(0)

    def first(self, frames: int | None) -> Self:
        """The first `frames` frames, or all for None. Asking for more than there are is the user's error."""
        if frames is not None and not 0 < frames <= len(self):
            rate = f" at {self.fps:g} fps" if self.fps else ""
            raise CodanceError(f"{frames} frames were asked for, but the motion has {len(self)}{rate}")
        return self if frames is None else self[:frames]

    def moved(self, scale: float, offset: Sequence[float] | np.ndarray, size: Size | None = None) -> Self:
        """The poses scaled about the origin and then shifted by `offset` (x, y), on a canvas of `size` if given."""
        skeletons = self.skeletons
        joints = skeletons.joints.copy()
        joints[..., :2] = np.where(joints[..., 2:] >= MIN_CONFIDENCE, joints[..., :2] * scale + offset, 0)
        return type(self)(replace(skeletons, joints=joints), size or self.size, self.ids, self.fps)

    def fitted(self, fit: Fit) -> Self:
        """Follow a picture onto its canvas. Poses from a frame of another shape are first centred in it, whole."""
        scale = min(fit.source.height / self.size.height, fit.source.width / self.size.width)
        in_picture = self.moved(scale, centring_offset(self.size, scale, fit.source))
        return in_picture.moved(fit.scale, fit.offset, fit.canvas)

    def refitted(self, old: Fit, new: Fit) -> Self:
        """The poses from one canvas of a picture, on another."""
        scale = new.scale / old.scale
        return self.moved(scale, np.array(new.offset) - scale * np.array(old.offset), new.canvas)

    def cropped(self, crop: Crop) -> Self:
        """Follow a frame into the window that `crop` takes of it."""
        return self.fitted(Fit(crop.source, crop.scaled)).moved(1, (-crop.left, -crop.top), crop.size)

    def without_absent(self) -> Self:
        """Only the tracks that ever show, of which there must be one. Their ids count from 0."""
        return self.join([self.track(track) for track in np.flatnonzero(self.present.any(0))])

    def with_fps(self, fps: float | None) -> Self:
        """The same frames, said to be at `fps`."""
        return type(self)(self._stored, self.size, self.ids, fps)

    def resampled(self, fps: float, start: float = 0) -> Self:
        """From `start` seconds on at another rate, by nearest frame. Only a single frame needs no rate of its own."""
        if self.fps is not None:
            return self[list(at_rate(evenly_timed(range(len(self)), self.fps), fps, start))].with_fps(fps)
        if len(self) > 1:
            raise MissingFrameRate("the keypoints have no frame rate; give it with --motion-fps or `motion_fps`")
        return self.with_fps(fps)
