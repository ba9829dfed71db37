"""Choosing a picture's subjects with the mouse. Each step starts from a mask file and makes a new one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np

from codance.core.errors import CodanceError
from codance.core.schema import Schema
from codance.media.canvas import Fit, Size
from codance.media.palette import MAX_LABEL
from codance.media.pictures import read_picture, write_picture
from codance.subjects.choose import WORKING_AREA, Subjects, label_subjects
from codance.subjects.figures import find_figures
from codance.subjects.labels import coloured, label_numbers, preview_labels, separated
from codance.subjects.masks import Segmenter
from codance.subjects.places import Box, Point
from codance.ui.files import Files
from codance.ui.jobs import Result

SHOWN_SIDE = 1024  # the longer side of the picture on the page, which is also what SAM sees
OUTLINE = np.ones((9, 9), np.uint8)  # the rim that a boxed subject clears around itself


class SubjectsRequest(Schema):
    """One step of choosing. Files are given by id, and places as fractions of the picture's width and height."""

    picture: str
    mask: str | None = None
    """The subjects so far."""
    action: Literal["show", "click", "box", "everyone", "figures"] = "show"
    place: tuple[float, ...] = ()
    """A click's (x, y), or a box's two corners."""


def choose(request: SubjectsRequest, files: Files, segment: Segmenter) -> Result:
    """Take one step. Returns the new mask's id, the subjects' numbers, and the address of a picture that shows them."""
    choice = Choice.open(files[request.picture])
    if request.mask:
        choice = choice.from_mask(files[request.mask], segment)
    points = (np.reshape(request.place, (-1, 2)).clip(0, 1) * choice.labels.shape[::-1]).tolist()
    if request.action == "click":
        choice = choice.clicked(tuple(points[0]), segment)
    elif request.action == "box":
        choice = choice.boxed((*np.min(points, axis=0).tolist(), *np.max(points, axis=0).tolist()), segment)
    elif request.action == "everyone":
        choice = choice.every_person(segment)
    elif request.action == "figures":
        choice = choice.figures(files[request.picture])

    mask = None
    if choice.numbers:
        mask, mask_file = files.new("mask.png")
        write_picture(mask_file, coloured(choice.labels, choice.are_people))
    _, preview = files.new("subjects.png")
    write_picture(preview, preview_labels(choice.picture, choice.labels) if choice.numbers else choice.picture)
    return {"mask": mask, "numbers": choice.numbers, "preview": files.url(preview)}


@dataclass(frozen=True)
class Choice:
    """The subjects chosen so far, in the pixels of the picture as it is shown. Each action returns a new choice."""

    picture: np.ndarray  # uint8, [H, W, 3]
    labels: np.ndarray  # uint8, [H, W]
    are_people: bool = False  # all of them were found as people, which the default prompt then says

    @classmethod
    def open(cls, file: Path) -> Self:
        """Start on a picture with nobody chosen."""
        picture = read_picture(file, WORKING_AREA)
        size = Size.of(picture)
        shown = Size(*(max(1, round(side * SHOWN_SIDE / max(size))) for side in size))
        return cls(Fit(size, shown).picture(picture), np.zeros(shown, np.uint8))

    @property
    def numbers(self) -> list[int]:
        """The chosen subjects' numbers. There is a gap where one was let go."""
        return label_numbers(self.labels)

    def from_mask(self, mask: Path, segment: Segmenter) -> Self:
        """Choose the subjects in a mask file."""
        found = label_subjects(self.picture, self.picture, Subjects(mask), segment, WORKING_AREA)
        labels = Fit(Size.of(found.labels), Size.of(self.picture)).mask(found.labels)
        return replace(self, labels=labels, are_people=found.are_people)

    def every_person(self, segment: Segmenter) -> Self:
        """Choose every person that the detector finds."""
        boxes = segment.find_people(self.picture)
        if not boxes:
            raise CodanceError("Found no people in the picture; click on each subject, or box it")
        return replace(self, labels=segment(self.picture, boxes), are_people=True)

    def figures(self, file: Path) -> Self:
        """Choose the figures of the picture in `file` if it is a cut-out or a drawing, and else nobody."""
        found = find_figures(file, self.picture)
        if found is None or not found.is_crisp:
            return self
        labels = separated(found.mask.astype(np.uint8), "the picture")
        return replace(self, labels=Fit(Size.of(labels), Size.of(self.picture)).mask(labels))

    def clicked(self, point: Point, segment: Segmenter) -> Self:
        """Choose the subject at a point, or let a chosen one go."""
        column, row = np.minimum(point, np.array(self.labels.shape[::-1]) - 1).astype(int)
        number = self.labels[row, column]
        if number > 0:
            return replace(self, labels=np.where(self.labels == number, 0, self.labels))
        return self._adding(segment(self.picture, [], [point]), self.labels)

    def boxed(self, box: Box, segment: Segmenter) -> Self:
        """Choose the subject in a box. That is surer than a click, which may have taken two, so it takes them over."""
        found = segment(self.picture, [box])
        return self._adding(found, np.where(cv2.dilate(found, OUTLINE) > 0, 0, self.labels))

    def _adding(self, found: np.ndarray, others: np.ndarray) -> Self:
        """Give the lowest free number to the part of `found` that is none of the `others`."""
        is_new = (found > 0) & (others == 0)
        if not is_new.any():
            raise CodanceError("Found no new subject there; try a box around it")
        free = set(range(1, MAX_LABEL + 1)) - set(label_numbers(others))
        if not free:
            raise CodanceError(f"{MAX_LABEL} subjects is the limit")
        return replace(self, labels=np.where(is_new, np.uint8(min(free)), others), are_people=False)
