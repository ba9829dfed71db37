"""The JSON that pose estimators write: the `KNOWN_FORMATS`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated, Any, TypeVar

import numpy as np
from natsort import natsorted
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from codance.media.canvas import Size
from codance.pose.arrays import frames_from_array
from codance.pose.detections import NO_ID, BadKeypoints, Frame, UnknownFormat, check_limits
from codance.pose.keypoints import BODY, FEET, HANDS, MAX_SIDE, WHOLE_BODY
from codance.pose.layouts import KNOWN_LAYOUTS, LAYOUTS, from_layout, known_only
from codance.pose.numbering import ClipLookup, numbers_in, place_by_name, place_by_number

EXTREMITIES = {"foot_keypoints_2d": FEET, "hand_left_keypoints_2d": HANDS[0], "hand_right_keypoints_2d": HANDS[1]}
COCO_WHOLE_BODY_EXTRAS = 116  # joints after the body's 17
# MMPose data sets that have 17 joints, as COCO does, but other ones.
OTHER_SKELETONS = ("h36m", "mpi_inf_3dhp", "ap10k")
KNOWN_FORMATS = "OpenPose, ComfyUI, COCO, AlphaPose, MMPose, Ultralytics, Wan-Animate and nested lists"
WAN_ANIMATE_PARTS = {
    "keypoints_body": np.array([*range(BODY), *FEET]),
    "keypoints_left_hand": HANDS[0],
    "keypoints_right_hand": HANDS[1],
}

Numbers = list[float | None]
Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
FrameNumber = Annotated[int, Field(ge=0)]
Model = TypeVar("Model", bound=BaseModel)


class _OpenPosePerson(BaseModel):
    person_id: list[int] | int | None = None
    pose_keypoints_2d: Numbers | None
    foot_keypoints_2d: Numbers | None = None
    hand_left_keypoints_2d: Numbers | None = None
    hand_right_keypoints_2d: Numbers | None = None


class _OpenPoseFrame(BaseModel):
    people: list[_OpenPosePerson]
    canvas_height: Side | None = None
    canvas_width: Side | None = None
    fps: float | None = Field(None, gt=0, allow_inf_nan=False)
    frame_id: FrameNumber | None = None


class _WanAnimateMeta(BaseModel):
    """One frame of one person, as Wan-Animate's preprocessing holds it. A joint is (x, y, confidence)."""

    height: Side
    width: Side
    keypoints_body: list[Numbers | None] | None
    keypoints_left_hand: list[Numbers | None] | None = None
    keypoints_right_hand: list[Numbers | None] | None = None


class _Columns(BaseModel):
    """Keypoints as Ultralytics writes them."""

    x: Numbers
    y: Numbers
    visible: Numbers | None = None


class _Detection(BaseModel):
    """One person in one picture, as COCO, AlphaPose, MMPose and Ultralytics write it."""

    keypoints: Numbers | list[Numbers] | _Columns = Field(union_mode="left_to_right")
    keypoint_scores: Numbers | None = None
    image_id: int | str | None = None
    frame_id: FrameNumber | None = Field(None, validation_alias=AliasChoices("frame_id", "frame"))
    track_id: int | None = None
    idx: Any = None  # AlphaPose's track id, which is 0 or [0] when it does not track
    foot_kpts: list[float] = []
    face_kpts: list[float] = []
    lefthand_kpts: list[float] = []
    righthand_kpts: list[float] = []


class _MMPoseFrame(BaseModel):
    frame_id: FrameNumber | None = None
    instances: list[_Detection]


class _MMPoseDemo(BaseModel):
    meta_info: dict[str, Any] = {}
    instance_info: list[Any]


class _CocoImage(BaseModel):
    id: int | str
    file_name: str | None = None
    height: Side
    width: Side


class _Coco(BaseModel):
    images: list[_CocoImage] = []
    annotations: list[Any]


@dataclass(frozen=True)
class _Person:
    """A detection once its numbers are an array."""

    points: np.ndarray  # [J, 3], in one of `LAYOUTS`
    track_id: int


def frames_from_json(entries: Iterator[Any], is_one_frame: bool, clip: ClipLookup | None) -> list[Frame]:
    """Frames from the entries of a top-level list, or from its one object. The first entry says which format it is."""
    try:
        first = next(entries)
    except StopIteration:
        return [Frame()] if is_one_frame else []
    entries = chain([first], entries)
    if isinstance(first, list):
        return _from_lists(entries, is_one_frame)
    if _has(first, "annotations"):
        return _from_coco(_parse(_Coco, _only(entries)), clip)
    if _has(first, "instance_info"):
        return _from_mmpose_demo(_parse(_MMPoseDemo, _only(entries)), clip)
    if _has(first, "instances"):
        return _from_mmpose(entries, clip)
    if _has(first, "keypoints") or _has(first, "image_id"):
        return _from_detections(entries, clip)
    if _has(first, "keypoints_body"):
        metas = (_parse(_WanAnimateMeta, entry, index) for index, entry in enumerate(entries))
        return _within_limits(map(_wan_animate_frame, metas))
    if isinstance(first, dict) and first and all(_has(value, "people") for value in first.values()):
        return _from_openpose_by_picture(_only(entries), clip)
    if _has(first, "people"):
        return _from_openpose(entries, clip)
    raise UnknownFormat(f"the JSON that is read is that of {KNOWN_FORMATS}")


def _has(content: Any, key: str) -> bool:
    return isinstance(content, dict) and key in content


def _only(entries: Iterator[Any]) -> Any:
    content, *others = entries
    if others:
        raise BadKeypoints("holds the keypoints of several clips; put each in a file of its own")
    return content


def _parse(model: type[Model], content: Any, *place: int | str) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(str(part) for part in (*place, *fault["loc"]) if "[" not in str(part))
        problem = "expected an object" if fault["type"] == "model_type" else fault["msg"]
        raise UnknownFormat(f"in entry {where}: {problem}") from error


def _within_limits(frames: Iterable[Frame]) -> list[Frame]:
    """Collect frames as they are parsed, and stop as soon as they are too many."""
    collected, skeletons = [], 0
    for frame in frames:
        collected.append(frame)
        skeletons += len(frame.ids)
        check_limits(frames=len(collected), skeletons=skeletons)
    return collected


def _placed(frames: list[Frame], numbers: list[int | None], clip: ClipLookup | None, base: int | None) -> list[Frame]:
    """Place frames by their `frame_id`, if each has its own."""
    known = [number for number in numbers if number is not None]
    return place_by_number(frames, known, clip, base) if len(set(known)) == len(frames) else frames


def _from_openpose(entries: Iterable[Any], clip: ClipLookup | None) -> list[Frame]:
    numbers = []

    def frames() -> Iterator[Frame]:
        for index, entry in enumerate(entries):
            frame = _parse(_OpenPoseFrame, entry, index)
            numbers.append(frame.frame_id)
            yield _openpose_frame(frame)

    return _placed(_within_limits(frames()), numbers, clip, base=None)


def _from_openpose_by_picture(content: dict[str, Any], clip: ClipLookup | None) -> list[Frame]:
    """AlphaPose's `--format open`: an OpenPose frame under the name of each picture."""
    names = natsorted(content)
    frames = _within_limits(_openpose_frame(_parse(_OpenPoseFrame, content[name], name)) for name in names)
    return place_by_name(frames, names, clip)


def _openpose_frame(frame: _OpenPoseFrame) -> Frame:
    no_body = np.zeros((min(LAYOUTS), 3))
    people = _whole_bodies(
        [_triples(person.pose_keypoints_2d) if person.pose_keypoints_2d else no_body for person in frame.people]
    )
    for key, joints in EXTREMITIES.items():
        parts = [getattr(person, key) or [] for person in frame.people]
        owners = [index for index, part in enumerate(parts) if len(part) == 3 * len(joints)]
        if owners:
            points = np.array([parts[index] for index in owners], float).reshape(len(owners), -1, 3)
            people[np.ix_(owners, joints)] = known_only(points)
    ids = [_openpose_id(person.person_id) for person in frame.people]
    size = Size(frame.canvas_height, frame.canvas_width) if frame.canvas_height and frame.canvas_width else None
    return Frame.of(people, ids, size, frame.fps)


def _openpose_id(person_id: list[int] | int | None) -> int:
    if isinstance(person_id, int):
        return person_id
    return person_id[0] if person_id else NO_ID


def _wan_animate_frame(meta: _WanAnimateMeta) -> Frame:
    person = np.zeros((1, WHOLE_BODY, 3), np.float32)
    for key, joints in WAN_ANIMATE_PARTS.items():
        points = [point or [0, 0, 0] for point in getattr(meta, key) or [None] * len(joints)]
        if [len(point) for point in points] != [3] * len(joints):
            raise UnknownFormat(f"{key} is not {len(joints)} joints of (x, y, confidence)")
        person[0, joints] = known_only(np.array(points, float))
    return Frame.of(person, size=Size(meta.height, meta.width))


def _from_mmpose_demo(demo: _MMPoseDemo, clip: ClipLookup | None) -> list[Frame]:
    """What MMPose's demo scripts save: frames counted from 1 for a video, and the people themselves for a picture."""
    dataset = demo.meta_info.get("dataset_name")
    if dataset in OTHER_SKELETONS:
        raise BadKeypoints(f"has the joints of {dataset}; use a model trained on COCO, COCO-WholeBody or Halpe")
    if demo.instance_info and _has(demo.instance_info[0], "instances"):
        return _from_mmpose(demo.instance_info, clip, base=1)
    return _from_detections(demo.instance_info, clip) or [Frame()]


def _from_mmpose(entries: Iterable[Any], clip: ClipLookup | None, base: int | None = None) -> list[Frame]:
    numbers = []

    def frames() -> Iterator[Frame]:
        for index, entry in enumerate(entries):
            frame = _parse(_MMPoseFrame, entry, index)
            numbers.append(frame.frame_id)
            yield _frame([_person(detection) for detection in frame.instances])

    return _placed(_within_limits(frames()), numbers, clip, base)


def _from_coco(coco: _Coco, clip: ClipLookup | None) -> list[Frame]:
    """A frame for each picture, on a canvas that holds the largest."""
    if not coco.images:
        return _from_detections(coco.annotations, clip)
    people, _ = _people_by_picture(coco.annotations)
    names = natsorted({image.id for image in coco.images} | people.keys())
    size = Size(max(image.height for image in coco.images), max(image.width for image in coco.images))
    frames = _within_limits(replace(_frame(people.get(name, [])), size=size) for name in names)
    could_be_one_video = len({(image.height, image.width) for image in coco.images}) == 1
    if not could_be_one_video:
        return frames
    # An exporter may number only the pictures that it lists, while their files keep the video's frame numbers.
    file_of = {image.id: image.file_name for image in coco.images}
    files = [file_of.get(name) or "" for name in names]
    return place_by_name(frames, files if numbers_in(files) else names, clip)


def _from_detections(entries: Iterable[Any], clip: ClipLookup | None) -> list[Frame]:
    """A flat list of people. Those that name no picture or frame are all in one."""
    people, has_frame_ids = _people_by_picture(entries)
    names = natsorted(people)
    frames = _within_limits(_frame(people.pop(name)) for name in names)
    if has_frame_ids:
        return place_by_number(frames, [int(name) for name in names], clip)
    return place_by_name(frames, names, clip)


def _people_by_picture(entries: Iterable[Any]) -> tuple[dict[int | str, list[_Person]], bool]:
    """Group detections by `image_id` or else by `frame_id`, and say whether it was `frame_id` for them all."""
    people: dict[int | str, list[_Person]] = defaultdict(list)
    has_frame_ids = True
    for index, entry in enumerate(entries):
        check_limits(skeletons=index + 1)
        detection = _parse(_Detection, entry, index)
        if detection.image_id is None and detection.frame_id is not None:
            people[detection.frame_id].append(_person(detection))
        else:
            has_frame_ids = False
            people["" if detection.image_id is None else detection.image_id].append(_person(detection))
    return people, has_frame_ids


def _from_lists(entries: Iterable[Any], is_one_frame: bool) -> list[Frame]:
    """A list of lists: a plain array, or the people of each frame as arrays or as detections."""
    arrays, size = [], 0
    detected: dict[int, Frame] = {}
    for index, entry in enumerate(entries):
        if isinstance(entry, list) and entry and isinstance(entry[0], dict):
            detected[index] = _frame([_person(_parse(_Detection, person, index)) for person in entry])
            size += len(entry)
            entry = []
        try:
            arrays.append(np.array(entry, float))
        except (ValueError, TypeError, OverflowError) as error:
            raise UnknownFormat(f"entry {index} is not an array of numbers") from error
        size += len(entry) if arrays[-1].ndim == 3 else 0
        check_limits(frames=len(arrays), skeletons=size)
    if not detected and len({array.shape for array in arrays}) == 1 and 0 < arrays[0].ndim <= 3 and arrays[0].size:
        return frames_from_array(np.stack(arrays), is_one_frame)
    if any(array.ndim > 3 for array in arrays):
        raise UnknownFormat(f"its lists are nested deeper than frames x people x {KNOWN_LAYOUTS} x 2 or 3")
    return [detected.get(index) or frames_from_array(array, True)[0] for index, array in enumerate(arrays)]


def _frame(people: Sequence[_Person]) -> Frame:
    return Frame.of(_whole_bodies([person.points for person in people]), [person.track_id for person in people])


def _whole_bodies(people: Sequence[np.ndarray]) -> np.ndarray:
    """Convert people [J, 3], each in one of `LAYOUTS`, to [P, 62, 3]. Those of a layout are converted together."""
    check_limits(people=len(people))
    bodies = np.zeros((len(people), WHOLE_BODY, 3), np.float32)
    for joint_count in {len(points) for points in people}:
        alike = [index for index, points in enumerate(people) if len(points) == joint_count]
        bodies[alike] = from_layout(np.stack([people[index] for index in alike]))
    return bodies


def _person(detection: _Detection) -> _Person:
    if detection.track_id is not None:
        track_id = detection.track_id
    elif isinstance(detection.idx, int | float) and 0 < detection.idx < 2**63:
        track_id = int(detection.idx)
    else:
        track_id = NO_ID
    return _Person(_triples(_flat_numbers(detection)), track_id)


def _flat_numbers(detection: _Detection) -> Numbers:
    """A detection's joints as x, y, confidence, x, y, confidence and so on."""
    keypoints = detection.keypoints
    if isinstance(keypoints, _Columns):
        return _interleaved(keypoints.x, keypoints.y, keypoints.visible)
    rows = [row for row in keypoints if isinstance(row, list)]
    if not rows:
        extras = [*detection.foot_kpts, *detection.face_kpts, *detection.lefthand_kpts, *detection.righthand_kpts]
        numbers = [number for number in keypoints if not isinstance(number, list)]
        return [*numbers, *extras] if len(extras) == 3 * COCO_WHOLE_BODY_EXTRAS else numbers
    widths = {len(row) for row in rows}
    if widths == {2}:
        return _interleaved([row[0] for row in rows], [row[1] for row in rows], detection.keypoint_scores)
    if widths != {3}:
        raise UnknownFormat("a joint is neither (x, y) nor (x, y, confidence)")
    if detection.keypoint_scores is not None:
        raise BadKeypoints("has 3D joints; give the 2D keypoints that they were lifted from")
    return list(chain.from_iterable(rows))


def _interleaved(x: Numbers, y: Numbers, confidence: Numbers | None) -> Numbers:
    if confidence is None:
        confidence = [1.0] * len(x)
    if not len(x) == len(y) == len(confidence):
        raise UnknownFormat(f"a person has {len(x)} x, {len(y)} y and {len(confidence)} confidences")
    return list(chain.from_iterable(zip(x, y, confidence, strict=True)))


def _triples(numbers: Numbers) -> np.ndarray:
    """A flat list as [J, 3], where J is that of a known layout."""
    if len(numbers) % 3 or len(numbers) // 3 not in LAYOUTS:
        raise UnknownFormat(f"a person has {len(numbers)} numbers, not 3 for each of {KNOWN_LAYOUTS}")
    return np.array(numbers, float).reshape(-1, 3)
