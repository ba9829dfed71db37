"""The second step from picture to clip: who dances what, and where each skeleton stands."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Fit, Size
from codance.pose.body import Body
from codance.pose.keypoints import Poses
from codance.pose.lead import Part
from codance.pose.motion import Motion
from codance.pose.retarget import retarget
from codance.pose.rigger import Rig
from codance.subjects.labels import label_numbers
from codance.subjects.matching import first_frame_if_own, match_to_subjects, stands_on_subjects
from codance.subjects.roles import Role
from codance.subjects.scene import Scene

logger = logging.getLogger(__name__)


class Placement(Enum):
    """Where a dance's skeletons go."""

    LEAD = auto()  # the lead dancer's alone, wherever it stands
    AS_GIVEN = auto()  # all of them, unchanged
    RETARGETED = auto()  # one on each subject, at its size


@dataclass(frozen=True)
class Cast:
    """The dance, and the subjects that do something other than follow its lead."""

    dance: Poses  # which sets the length
    roles: Mapping[int, Role]  # by subject
    read: Callable[[Motion], Poses]  # reads a role's own motion


@dataclass(frozen=True)
class Choreography:
    """A dance's skeletons, on the output's canvas."""

    placement: Placement
    poses: Poses
    is_placed: bool  # each subject has a track that stands on it, whose id is the subject's number less 1


class Assignment(NamedTuple):
    """What one flat figure, such as a puppet, follows."""

    joints: np.ndarray  # [14], its own, as x + iy on the canvas
    track: Poses
    placement: Placement


def check_roles(roles: Mapping[int, Role], labels: np.ndarray) -> None:
    """Refuse a role for a subject that `labels` [H, W] does not have."""
    numbers = label_numbers(labels)
    if unknown := roles.keys() - set(numbers):
        raise CodanceError(f"there is no subject {min(unknown)}, only {_listed(numbers)}; `codance mask` shows them")


def choose_placement(scene: Scene, cast: Cast, retargets: bool | None, default: Placement) -> Placement:
    """What the user has asked for; or else the picture's own keypoints stay, and any others get the `default`."""
    if cast.roles and retargets is False:
        raise CodanceError("a subject's own dance has to be retargeted to it, so leave retargeting on")
    if cast.roles or retargets:
        return Placement.RETARGETED
    return Placement.AS_GIVEN if retargets is False or _is_own_group(scene, cast.dance) else default


def choreograph(scene: Scene, cast: Cast, placement: Placement, fit: Fit, to_result: Fit) -> Choreography:
    """Lay the dance on the canvas that `fit` lays the picture on.

    Retargeted skeletons stay within what the result shows, which `to_result` says. A model's canvas may be larger.
    """
    if placement is Placement.LEAD:
        return Choreography(placement, _in_view(Part.of_the_lead(cast.dance).track, fit), is_placed=False)
    if placement is Placement.AS_GIVEN:
        return Choreography(placement, cast.dance.fitted(fit), _is_own_group(scene, cast.dance))
    parts = _parts(scene, cast)
    tracks = [
        _retargeted(part, _starting_rig(scene, number, part.track).body, number, scene, cast, to_result)
        for number, part in parts.items()
    ]
    poses = replace(Poses.join(tracks).refitted(to_result, fit), ids=tuple(number - 1 for number in parts))
    return Choreography(placement, poses, is_placed=True)


def assign_to_figures(scene: Scene, cast: Cast, retargets: bool | None, fit: Fit) -> dict[int, Assignment]:
    """`choreograph` for flat figures, by subject. Each gets a track whose limbs are as long as its own look."""
    size, own, assignments = Size.of(scene.picture), _own_tracks(scene, cast, retargets), {}
    for number, part in _parts(scene, cast).items():
        rig = _starting_rig(scene, number, own.get(number, part.track))
        joints = rig.joints * fit.scale * fit.source.width / size.width + complex(*fit.offset)
        if number in own:
            assignments[number] = Assignment(joints, own[number].fitted(fit), Placement.AS_GIVEN)
        else:
            track = _retargeted(part, Body.as_drawn(rig.joints, size), number, scene, cast, fit)
            assignments[number] = Assignment(joints, track, Placement.RETARGETED)
    return assignments


def _own_tracks(scene: Scene, cast: Cast, retargets: bool | None) -> dict[int, Poses]:
    """The tracks that subjects follow just as they are, by subject."""
    assert scene.labels is not None
    size, dance = Size.of(scene.labels), cast.dance
    standing = match_to_subjects(dance[:1].fitted(Fit(size, size)), scene.labels)
    tracks = {number: dance.track(dance.ids.index(pose.ids[0])) for number, pose in standing.items()}
    is_a_still_of_the_dance = tracks.keys() == scene.rigs.keys() and all(
        first_frame_if_own(each, scene.labels, number, scene.rigs[number].joints) for number, each in tracks.items()
    )
    default = Placement.AS_GIVEN if is_a_still_of_the_dance else Placement.RETARGETED
    if choose_placement(scene, cast, retargets, default) is Placement.RETARGETED:
        return {}
    if not tracks:
        logger.warning("No skeleton stands on a subject, so the dance is retargeted all the same")
    return tracks


def _retargeted(part: Part, body: Body, number: int, scene: Scene, cast: Cast, fit: Fit) -> Poses:
    """Subject `number`'s part on `fit`'s canvas. Its `body` is in the scene's pixels."""
    on_canvas = body.moved(fit.scale * fit.source.width / scene.picture.shape[1], fit.offset)
    return perform(part, cast.roles.get(number, Role()).delay, on_canvas, fit.canvas, len(cast.dance))


def _parts(scene: Scene, cast: Cast) -> dict[int, Part]:
    """What each subject dances, by its number."""
    read_file, lead, parts = cache(cast.read), Part.of_the_lead(cast.dance), {}
    for number in scene.rigs:
        role = cast.roles.get(number, Role())
        if role.motion is None:
            part = lead if role.dancer is None else choose_part(cast.dance, role.dancer)
        else:
            motion = read_file(role.motion) if isinstance(role.motion, str | Path) else cast.read(role.motion)
            part = choose_part(motion, role.dancer)
        parts[number] = part.mirrored() if role.mirror else part
    return parts


def _starting_rig(scene: Scene, number: int, track: Poses) -> Rig:
    """A subject's rig. If its pose is not known but `track` starts in it, that first frame gives the joints."""
    assert scene.labels is not None
    rig = scene.rigs[number]
    own = None if number in scene.known_poses else first_frame_if_own(track, scene.labels, number, rig.joints)
    return rig if own is None else rig.corrected(own)


def choose_part(motion: Poses, dancer: int | None) -> Part:
    """The part of the dancer with that number, or for None the lead's."""
    if dancer is None:
        return Part.of_the_lead(motion)
    if dancer not in motion.dancers:
        dancers = _listed(motion.dancers)
        raise CodanceError(f"there is no dancer {dancer}, only {dancers}; `codance poses --preview` shows them")
    track = motion.track(motion.ids.index(dancer - 1))
    shown = int(track.present.sum())
    if shown < len(track) / 2:
        logger.warning("Dancer %d is in only %d of %d frames; the rest have no skeleton", dancer, shown, len(track))
    return Part(track)


def perform(part: Part, delay: float, subject: Body, canvas: Size, frames: int) -> Poses:
    """`part` on `subject` for so many frames. It waits `delay` seconds in its first pose, and ends in its last."""
    numbers = (np.arange(frames) - round(delay * (part.track.fps or 0))).clip(0, len(part.track) - 1)
    # Only what is danced is retargeted, so that it is that which starts on the subject.
    turns = [retarget(turn, subject, canvas) for turn in part.turns(numbers[0], numbers[-1] + 1)]
    return replace(turns[0], joints=np.concatenate([turn.joints for turn in turns]))[numbers - numbers[0]]


def _is_own_group(scene: Scene, dance: Poses) -> bool:
    return len(dance.ids) > 1 and scene.labels is not None and stands_on_subjects(dance, scene.labels)


def _in_view(poses: Poses, fit: Fit) -> Poses:
    """A skeleton that need not lie on any subject, on the canvas: where the picture's crop puts it, or else centred."""

    def joints_in_view(candidate: Poses) -> int:
        points = candidate.visible_points()
        return int(((points >= 0) & (points <= fit.canvas[::-1])).all(axis=1).sum())

    return max(poses.fitted(fit), poses.fitted(Fit(fit.canvas, fit.canvas)), key=joints_in_view)


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers))
