"""The files that a job reads, and whether its output would destroy one."""

from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import check_inputs
from codance.jobs.job import Job
from codance.media.pictures import PICTURE_SUFFIXES
from codance.media.signatures import is_generated_video
from codance.media.video import is_video
from codance.pose.companion import companion_video, would_be_companion
from codance.pose.files import read_poses


def input_files(job: Job) -> list[Path]:
    """The files that the job names, and then the videos beside its keypoints that those take their rate from."""
    files = job.named_files()
    for motion in job.motions()[1:] if job.motion_fps else job.motions():
        video = None if motion.suffix.lower() in PICTURE_SUFFIXES else companion_video(motion)
        if video and read_poses(motion).fps is None:
            files.append(video)
    return files


def check_files(job: Job, out: Path) -> None:
    """Refuse a file that is missing, or that writing `out` would destroy."""
    check_inputs(out, *input_files(job))
    # The footage that keypoints came from is often beside them, under the name that suggests itself for the result.
    is_footage = is_video(out) and out.is_file() and not is_generated_video(out)
    if is_footage and any(would_be_companion(out, motion) for motion in job.motions()):
        raise CodanceError(f"{out}: seems to be the video that the keypoints came from; choose another output")
