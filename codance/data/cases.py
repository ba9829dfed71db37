"""A case: a folder with a reference picture, who moves in it, their poses, a prompt and the true video."""

from pathlib import Path

from codance.core.files import atomic, write_text
from codance.data.drawn.scenes import Scene
from codance.media.pictures import write_picture
from codance.pose.files import write_poses

REFERENCE, REFERENCE_POSE, MASK, BYSTANDERS = "reference.png", "reference_pose.json", "mask.png", "bystanders.png"
POSES, PROMPT, TARGET_VIDEO, TARGET_FRAMES = "poses.json", "prompt.txt", "target.mp4", "target"


def find_target(folder: Path) -> Path | None:
    """The true video, if the folder is a case."""
    targets = [folder / name for name in (TARGET_FRAMES, TARGET_VIDEO) if (folder / name).exists()]
    return targets[0] if targets and (folder / REFERENCE).is_file() else None


def write_case(folder: Path, scene: Scene) -> None:
    with atomic(folder) as case:
        write_picture(case / REFERENCE, scene.reference)
        write_poses(case / REFERENCE_POSE, scene.reference_pose)
        write_picture(case / MASK, scene.mask)
        if scene.bystanders.any():
            write_picture(case / BYSTANDERS, scene.bystanders)
        write_poses(case / POSES, scene.poses)
        write_text(case / PROMPT, scene.prompt + "\n")
        for number, frame in enumerate(scene.frames):
            write_picture(case / TARGET_FRAMES / f"{number:05}.png", frame)
