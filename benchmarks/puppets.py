"""The rigger's accuracy, and how whole and how faithful puppets are, on real characters and real dances.

python benchmarks/puppets.py CHARACTERS --motion a.json=24 --motion b.json=16 --clip video.mp4=keypoints.json

CHARACTERS has a folder for each picture, with `picture.*`, `mask.png` and the true `joints.json`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from codance.evaluate.pixels import error_ratio
from codance.infer import PuppetPipeline
from codance.infer.options import VideoOptions
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.video import read_video
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.pose.rigger import RIG_JOINTS, Cutout
from codance.puppet.stage import Puppet, empty_stage
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.labels import label_numbers
from codance.subjects.masks import Segmenter

NEAR = 0.08  # of a subject's height
SPECK = 0.0005  # of a subject's area: a smaller piece is not counted, in its mask or in a frame
CLIP_HEIGHT, CLIP_FRAMES = 640, 8
PIPELINE = PuppetPipeline()


@dataclass(frozen=True)
class Character:
    """One picture, with its subjects' true joints."""

    name: str
    picture: np.ndarray
    labels: np.ndarray
    joints: Poses

    def height(self, number: int) -> float:
        return float(np.ptp(np.nonzero(self.labels == number)[0]))


def read_characters(folder: Path) -> Iterator[Character]:
    for file in sorted(folder.glob("*/picture.*")):
        labels, joints = read_mask(file.with_name("mask.png")), read_poses(file.with_name("joints.json"))
        yield Character(file.parent.name, read_picture(file), labels, joints)


def joint_errors(character: Character) -> np.ndarray:
    """The rigger's error at each joint of confidence 1, in its subject's height."""
    errors = []
    for track, number in enumerate(label_numbers(character.labels)):
        found = Cutout.of(character.picture, character.labels, number).rig().joints
        is_sure = character.joints.joints[0, track, :RIG_JOINTS, 2] == 1
        errors.append(
            np.abs(found - character.joints.points[0, track, :RIG_JOINTS])[is_sure] / character.height(number)
        )
    return np.concatenate(errors)


def rest_psnr(character: Character) -> float:
    """Of the puppets in the picture's own pose, against the picture."""
    pose = character.joints
    (frame,) = PIPELINE(character.picture, pose, character.labels, reference_pose=pose, output_type="stream").frames[0]
    return cv2.PSNR(frame, character.picture)


def count_pieces(mask: np.ndarray, least: float) -> int:
    return int((cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA] >= least).sum())


def wholeness(character: Character, dance: Poses) -> Iterator[tuple[int, float, float]]:
    """For each subject in each frame: its extra pieces, its area over its mask's, and its worst wrist or ankle."""
    prepared = PIPELINE.preprocess(character.picture, dance, character.labels, VideoOptions())
    background = empty_stage(prepared.picture, prepared.puppets)
    for number, puppet in zip(label_numbers(character.labels), prepared.puppets, strict=True):
        mask, meshes = character.labels == number, puppet.meshes(background)
        least, misses = SPECK * mask.sum(), marker_misses(puppet, background)
        posed = [skin.posed(puppet.animation) + puppet.parts.window.corner for _, skin in meshes]
        for frame, miss in enumerate(misses):
            alone = np.zeros((*mask.shape, 4), np.uint8)
            for (mesh, _), points in zip(meshes, posed, strict=True):
                mesh.draw(alone, points[frame])
            drawn = alone[..., 3] >= 128
            extra = count_pieces(drawn, least) - count_pieces(mask, least)
            yield extra, drawn.sum() / mask.sum(), miss / character.height(number)


def marker_misses(puppet: Puppet, background: np.ndarray) -> np.ndarray:
    """How far a dot on a free wrist or ankle is drawn from its track, at worst, in each frame: [T] pixels."""
    corner, tracks = puppet.parts.window.corner, puppet.animation.limb_joints(puppet.armature)[..., 2]
    misses = np.zeros(len(tracks))
    for mesh, skin in puppet.meshes(background):
        index = max(skin.limbs, key=lambda each: each.share.sum()).index if skin.limbs and not skin.head.any() else None
        if index is None or not puppet.armature.limbs[index].is_layer:
            continue
        end = puppet.armature.limbs[index].joints[2] - mesh.corner
        dot = cv2.circle(np.zeros_like(mesh.texture), (int(end.real), int(end.imag)), 3, (255,) * 4, -1)
        dotted = replace(mesh, texture=dot * (mesh.texture[..., 3:] > 0))
        for frame, points in enumerate(skin.posed(puppet.animation) + corner):
            canvas = np.zeros((*background.shape[:2], 4), np.uint8)
            dotted.draw(canvas, points)
            left, top, width, height = cv2.boundingRect(cv2.extractChannel(canvas, 3))
            if width:
                miss = abs(complex(left + width / 2, top + height / 2) - corner - tracks[frame, index])
                misses[frame] = max(misses[frame], miss)
    return misses


def clip_error_ratio(video: Path, keypoints: Path) -> float:
    """Remake a clip from its first frame, SAM's mask of that, and its own keypoints, with the default options."""
    clip, poses = read_video(video), read_poses(keypoints)
    source = Size.of(clip.frames[0])
    fit = Fit(source, Size(CLIP_HEIGHT, round(source.width * CLIP_HEIGHT / source.height)))
    picture, poses = fit.picture(clip.frames[0]), poses.fitted(fit).with_fps(clip.fps)
    mask = Segmenter()(picture, skeleton_boxes(poses, 0))
    frames = list(PIPELINE(picture, poses, mask, output_type="stream").frames[0])
    chosen = np.linspace(0, len(poses) - 1, CLIP_FRAMES + 1).round().astype(int)[1:]
    truth = np.stack([fit.picture(clip.frames[number]) for number in chosen])
    return error_ratio(np.stack([frames[number] for number in chosen]), truth, picture)


def main(folder: Path, motion: list[str], clip: list[str]) -> None:
    characters = list(read_characters(folder))
    errors = np.concatenate([joint_errors(character) for character in characters])
    print(f"{(errors < NEAR).mean():.1%} of {len(errors)} joints within {NEAR:.0%}; median {np.median(errors):.1%}\n")

    dances = [read_poses(file).with_fps(float(fps)) for file, _, fps in (each.rpartition("=") for each in motion)]
    print("| picture | rest pose, dB | frames with more pieces | area | wrists and ankles |\n|---|---|---|---|---|")
    for character in characters:
        cells = [character.name, f"{rest_psnr(character):.1f}"]
        if dances:
            extra, areas, misses = np.array([row for dance in dances for row in wholeness(character, dance)]).T
            cells += [f"{(extra > 0).sum()} of {len(extra)}", f"{areas.min():.0%} to {areas.max():.0%}"]
            cells.append(f"{misses.max():.1%}")
        print(f"| {' | '.join(cells)} |", flush=True)

    ratios = {video: clip_error_ratio(Path(video), Path(poses)) for video, _, poses in (c.partition("=") for c in clip)}
    for video, ratio in ratios.items():
        print(f"{Path(video).stem}: error ratio {ratio:.2f}")
    if ratios:
        print(f"Mean: {np.mean(list(ratios.values())):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--motion", action="append", default=[], metavar="KEYPOINTS=FPS")
    parser.add_argument("--clip", action="append", default=[], metavar="VIDEO=KEYPOINTS")
    main(**vars(parser.parse_args()))
