"""A scene file: who stands where, on what background, and what each dances."""

import os
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from codance.core.errors import CodanceError
from codance.core.fingerprint import fingerprint
from codance.core.hub import is_hub_name, shipped
from codance.core.schema import Schema, UserPath
from codance.core.yaml import read_mapping
from codance.finishing.options import check_size
from codance.media.masks import MAX_LABEL
from codance.media.timing import WHOLE, Excerpt
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import Poses
from codance.pose.motion import read_motion

MAX_SIDE = 2048
_exists = os.path.exists  # unlike Path's, it does not raise for an impossible name


class Person(Schema):
    """One person of a scene: their picture, their place on the background, and their dance."""

    image: UserPath
    motion: UserPath
    at: tuple[float, float]
    height: float = Field(ge=0.05, le=4)
    mask: UserPath | None = None
    pose: UserPath | None = None
    layer: float = 0
    dancer: int | None = Field(None, ge=1)
    mirror: bool = False
    delay: float = Field(0, ge=-3600, le=3600)
    motion_fps: float | None = Field(None, ge=1, le=1000)


class Scene(Schema):
    """What MultiDance-Zero renders: people on a background, each with a dance. docs/zero-shot.md lists the keys."""

    model: str = "nano"
    controlnet: str | None = None
    background: UserPath
    prompt: str = ""
    people: list[Person] = Field(min_length=1, max_length=MAX_LABEL)
    height: int | None = None
    width: int | None = None
    fps: float = Field(16, ge=1, le=120)
    frames: int | None = Field(None, ge=1)
    sound: UserPath | None = None

    @model_validator(mode="after")
    def _has_a_whole_size(self) -> Self:
        check_size(self.height, self.width, MAX_SIDE)
        return self

    @classmethod
    def read(cls, file: str | Path) -> Self:
        """Read a scene file, and check that the files it names exist. Its paths are relative to it."""
        file = Path(file)
        scene = cls.parse(read_mapping(file), file)
        folder = file.parent
        located = _paths_under(folder, scene) | {
            "model": _locate_model(folder, scene.model),
            "controlnet": _locate_model(folder, scene.controlnet),
            "people": [person.model_copy(update=_paths_under(folder, person)) for person in scene.people],
        }
        scene = scene.model_copy(update=located)
        for path in scene.files():
            if not _exists(path):
                raise CodanceError(f"{file}: {path}: no such file")
        return scene

    def files(self) -> list[Path]:
        """Every path that the scene and its people name, other than the models."""
        return [value for part in (self, *self.people) for _, value in part if isinstance(value, Path)]

    def fingerprint(self) -> str:
        """A hash of everything that fitting the model to the scene depends on. The dances are not part of it."""
        people = [fingerprint(p.image, p.mask, p.pose, p.at, p.height, p.layer) for p in self.people]
        return fingerprint(self.background, self.prompt, self.height, self.width, people)

    def read_dances(self, estimator: DWPose, excerpt: Excerpt = WHOLE) -> list[Poses]:
        """That part of each person's dance, at the scene's rate. A video that several share is read once."""

        @cache
        def read(motion: Path, given_fps: float | None) -> Poses:
            return read_motion(motion, estimator, self.fps, given_fps, sound=self.sound, excerpt=excerpt)

        return [read(person.motion, person.motion_fps) for person in self.people]


def _paths_under(folder: Path, part: Schema) -> dict[str, object]:
    """The fields of a scene or a person that are paths, taken as relative to `folder`."""
    return {key: folder / value for key, value in part if isinstance(value, Path)}


def _locate_model(folder: Path, name: str | None) -> str | None:
    """A model's path under `folder`, unless nothing is there and it names a built-in model or one on the Hub."""
    if not name:
        return name
    is_named = shipped("zero-shot", name) or is_hub_name(name)
    return name if is_named and not _exists(folder / name) else str(folder / name)
