"""Choosing each group's members, and writing it as a prepared clip. `panels.py` has the geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from codance.core.files import write_text
from codance.data.dataset import CRF, Clip, ClipRecord
from codance.data.groups.panels import Panel, Solo, choose_group_canvas, lay_out, stream_panels
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.media.video import write_video
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.subjects.prompt import counting_prompt

RECIPE = 3  # raise it when the same clips and seed would make other files
P_DANCER_COUNT = {1: 0.25, 2: 0.3, 3: 0.25, 4: 0.12, 5: 0.08}
P_BYSTANDER = 0.25  # in a group of several dancers; a lone dancer always has one
MAX_WIDENING = 1.5  # a group loses members until its canvas is at most so much wider than usual, or two are left
CANDIDATES = 32  # clips drawn for a group, of which the first different ones join it


@dataclass(frozen=True)
class Group:
    """The solo clips that make up one composed clip."""

    dancers: list[Clip]  # copies of one clip, or different clips
    bystanders: list[Clip]  # shown as still pictures, outside the mask
    seed: int  # of the frames, the layout and the caption


def draw_groups(
    solos: Sequence[Clip], weights: Sequence[float], count: int, different_dances: float, seed: int
) -> list[Group]:
    """Draw `count` groups, in which each solo clip appears in proportion to its weight.

    With probability `different_dances`, a group's other dancers are not copies of its lead.
    """
    order = np.random.default_rng(seed).permutation(len(solos))
    cumulative = np.cumsum(np.array(weights)[order])

    def at(fractions: np.ndarray) -> list[Clip]:
        return [solos[index] for index in order[np.searchsorted(cumulative[:-1], fractions * cumulative[-1])]]

    groups = []
    for number, lead in enumerate(at((np.arange(count) + 0.5) / count) if count else []):
        rng = np.random.default_rng([seed, number])
        size = int(rng.choice(list(P_DANCER_COUNT), p=list(P_DANCER_COUNT.values())))
        others = [clip for clip in dict.fromkeys(at(rng.random(CANDIDATES))) if clip != lead][:size]
        bystander, partners = others[0] if others else lead, others[1:]
        has_partners = len(partners) > 0 and rng.random() < different_dances
        dancers = [lead, *partners] if has_partners else [lead] * size
        has_bystander = size == 1 or rng.random() < P_BYSTANDER
        groups.append(Group(dancers, [bystander] if has_bystander else [], seed=int(rng.integers(2**63))))
    return groups


def write_group(group: Group, clip: Clip, usual: Size, multiple: int, max_frames: int) -> None:
    """Write a group's video, poses, references, masks and caption, as `codance prepare` would for a clip.

    Its canvas has the area of `usual`, that shape if it can, and sides that are multiples of `multiple`.
    """
    rng = np.random.default_rng(group.seed)
    frames = min(max_frames, *(member.record().frames for member in group.dancers))
    panels, canvas = _arrange(group, frames, usual, multiple, rng)
    dancing = [panel for panel in panels if not panel.is_still]
    references = min(panel.solo.references for panel in dancing)

    # A copy gets no skeleton of its own, so the model learns to make it follow the original's.
    poses = Poses.join([panel.poses(canvas) for panel in dancing if not panel.is_copy])
    assert poses.fps
    write_poses(clip.poses, poses)
    write_poses(clip.all_poses, Poses.join([panel.poses(canvas) for panel in dancing]))
    write_video(clip.video, stream_panels(panels), poses.fps, CRF, generated=False)
    for number in range(references):
        write_picture(clip.reference(number), np.hstack([panel.reference(number) for panel in panels]))
        mask = np.hstack([panel.mask(number) for panel in panels])
        write_picture(clip.mask(number), mask.astype(np.uint8) * 255)

    if len(dancing) > 1:
        caption = counting_prompt(len(dancing), plural=rng.choice(["people", "characters"]))
    else:
        caption = dancing[0].solo.clip.caption()
    write_text(clip.caption_file, caption + "\n")
    camera_motions = [panel.solo.clip.record().camera_motion for panel in dancing]
    ClipRecord(
        source=", ".join(panel.solo.clip.folder.name for panel in panels),
        footage_fingerprint="",
        inputs_fingerprint="",
        files_fingerprint="",
        frames=frames,
        height=canvas.height,
        width=canvas.width,
        references=references,
        camera_motion=max((motion for motion in camera_motions if motion is not None), default=None),
    ).write(clip.record_file)


def _arrange(
    group: Group, frames: int, usual: Size, multiple: int, rng: np.random.Generator
) -> tuple[list[Panel], Size]:
    """Give a panel to as many members as there is room for, in a random order. Returns them with their canvas."""
    dancers = {member: Solo.read(member, frames, rng) for member in dict.fromkeys(group.dancers)}
    solos = [Solo.read(member, 1, rng) for member in group.bystanders] + [dancers[each] for each in group.dancers]
    widths = np.cumsum([solo.narrowest for solo in solos])
    solos = solos[: max(2, int((widths <= MAX_WIDENING * usual.width / usual.height).sum()))]

    canvas = choose_group_canvas(solos, usual, multiple)
    order = rng.permutation(len(solos)).tolist()
    first_dancer = len(group.bystanders)
    panels = []
    for index, panel in zip(order, lay_out([solos[index] for index in order], canvas, rng), strict=True):
        is_copy = any(earlier is panel.solo for earlier in solos[:index])
        panels.append(replace(panel, is_still=index < first_dancer, is_copy=is_copy))
    return panels, canvas
