"""Options that several commands have in common, as annotated types for Typer."""

from pathlib import Path
from typing import Annotated

from typer import Option

Sam = Annotated[str, Option(help="SAM 2.1, by hub name or folder.")]
Dwpose = Annotated[str, Option(help="DWPose, by hub name or folder.")]
LocalRank = Annotated[int, Option("--local_rank", hidden=True)]  # passed by the deepspeed launcher

Boxes = Annotated[list[str] | None, Option(metavar="X0,Y0,X1,Y1", help="A box around a subject; repeat for more.")]
Points = Annotated[list[str] | None, Option(metavar="X,Y", help="A point on a subject; repeat for more.")]
MotionFps = Annotated[float | None, Option(min=1, max=1000, help="The keypoints' frame rate.")]

PosesFolder = Annotated[Path | None, Option(help="The keypoint files. [default: beside the clips, or else by DWPose]")]
Fps = Annotated[float, Option(min=1, max=120, help="The frame rate to resample the clips to; Wan's is 16.")]
FolderFps = Annotated[float, Option(min=1, max=1000, help="The frame rate of folders of frames.")]
MaxShortSide = Annotated[int, Option(min=16, help="In pixels. Larger clips are scaled down.")]
