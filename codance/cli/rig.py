"""`codance rig`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.errors import CodanceError
from codance.core.files import check_output
from codance.core.hub_names import DWPOSE, SAM


def rig(
    image: Annotated[Path, Argument(metavar="PICTURE", help="The picture.")],
    out: Annotated[Path | None, Option(help="The .json to write, which --reference-pose takes.")] = None,
    preview: Annotated[
        Path | None, Option(help="A .png of the joints, and the parts that a puppet is cut into.")
    ] = None,
    box: options.Boxes = None,
    point: options.Points = None,
    mask: Annotated[Path | None, Option(help="Who to rig, on black. [default: as for `animate`]")] = None,
    reference_pose: Annotated[Path | None, Option(help="Joints that you have corrected, to see their parts.")] = None,
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
) -> None:
    """Find the joints of each subject in a picture: people, cartoons, mascots, robots or drawings."""
    if not (out or preview):
        raise CodanceError("give --out, --preview, or both")
    inputs = [file for file in (image, mask, reference_pose) if file is not None]
    outputs = {file: suffix for file, suffix in ((out, ".json"), (preview, ".png")) if file is not None}
    for file, suffix in outputs.items():
        check_output(file, suffix, *inputs)

    from codance.core.ownership import claim_beside
    from codance.media.pictures import write_picture
    from codance.pose.dwpose import DWPose
    from codance.pose.files import write_poses
    from codance.puppet.preview import preview_rigs
    from codance.subjects.choose import Subjects
    from codance.subjects.masks import Segmenter
    from codance.subjects.places import parse_places
    from codance.subjects.scene import read_scene

    boxes, points = parse_places(box or [], 4), parse_places(point or [], 2)
    subjects = Subjects(mask, boxes, points, pose=reference_pose, drawings_first=True)
    scene = read_scene(image, subjects, Segmenter(name=sam), DWPose(dwpose))
    if out:
        with claim_beside(out) as output, output.writing(out) as partial:  # so that corrected joints are never lost
            write_poses(partial, scene.rig_poses())
    if preview:
        assert scene.labels is not None
        write_picture(preview, preview_rigs(scene.picture, scene.labels, scene.rigs))
    count = len(scene.rigs)
    echo(f"Rigged {count} subject{'s' if count > 1 else ''}. Wrote {' and '.join(map(str, outputs))}")
