"""Choosing a picture's subjects with the mouse."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Fit, Size
from codance.media.palette import MAX_LABEL
from codance.media.pictures import read_picture
from codance.subjects.choose import WORKING_AREA, label_subjects
from codance.subjects.detector import find_people
from codance.subjects.labels import coloured, label_numbers, preview_labels
from codance.subjects.masks import Segmenter
from codance.subjects.places import Point

SHOWN_SIDE = 1024  # the longer side of the picture on the page, which is also what SAM sees
SMALLEST_BOX = 4  # pixels; a second click any nearer only moves the first corner
OUTLINE = np.ones((9, 9), np.uint8)  # the rim that a boxed subject clears around itself


@dataclass(frozen=True)
class Choice:
    """The subjects chosen so far, in the pixels of the picture as it is shown. Each action returns a new choice."""

    file: Path
    picture: np.ndarray  # uint8, [H, W, 3]
    labels: np.ndarray  # uint8, [H, W]
    corner: Point | None = None  # of a box that is half drawn
    before: "Choice | None" = None  # what Undo goes back to
    are_people: bool = False  # all of them were found as people, which the default prompt then says

    @classmethod
    def open(cls, file: Path) -> Self:
        """Start on a picture with nobody chosen."""
        picture = read_picture(file, WORKING_AREA)
        size = Size.of(picture)
        shown = Size(*(max(1, round(side * SHOWN_SIDE / max(size))) for side in size))
        return cls(file, Fit(size, shown).picture(picture), np.zeros(shown, np.uint8))

    @property
    def numbers(self) -> list[int]:
        """The chosen subjects' numbers. There is a gap where one was let go."""
        return label_numbers(self.labels)

    def cleared(self) -> Self:
        """Let every subject go."""
        return self._with(np.zeros_like(self.labels))

    def from_mask(self, mask: Path, segment: Segmenter) -> Self:
        """Choose the subjects in a mask file."""
        found = label_subjects(self.picture, segment, mask, max_area=WORKING_AREA)
        labels = Fit(Size.of(found.labels), Size.of(self.picture)).mask(found.labels)
        return self._with(labels, found.are_people)

    def every_person(self, segment: Segmenter) -> Self:
        """Choose every person that the detector finds."""
        boxes = find_people(self.picture, segment.device)
        if not boxes:
            raise CodanceError("Found no people in the picture; click on each subject, or box it")
        return self._with(segment(self.picture, boxes), are_people=True)

    def clicked(self, x: int, y: int, boxing: bool, segment: Segmenter) -> Self:
        """Take a click as a box's corner if `boxing`. Otherwise choose the subject there, or let a chosen one go."""
        if boxing:
            return self._boxed(x, y, segment)
        height, width = self.labels.shape
        number = self.labels[min(y, height - 1), min(x, width - 1)]
        if number > 0:
            return self._with(np.where(self.labels == number, 0, self.labels), self.are_people)
        return self._adding(segment(self.picture, [], [(x, y)]), self.labels)

    def undone(self) -> "Choice":
        """Drop a half-drawn box, or else go back one action."""
        if self.corner:
            return replace(self, corner=None)
        return self.before or self

    def preview(self) -> np.ndarray:
        """Draw the numbered subjects, and any half-drawn box's corner, on the picture."""
        shown = preview_labels(self.picture, self.labels) if self.numbers else self.picture.copy()
        if self.corner:
            cv2.drawMarker(shown, self.corner, (255, 0, 0), cv2.MARKER_CROSS, 40, 3)
        return shown

    def as_file(self) -> tuple[np.ndarray, dict[int, int]]:
        """Return a mask file's pixels, [H, W, 3], and the number that each subject has when they are read."""
        return coloured(self.labels, self.are_people), {number: number for number in self.numbers}

    def _boxed(self, x: int, y: int, segment: Segmenter) -> Self:
        first_x, first_y = self.corner or (x, y)
        if min(abs(x - first_x), abs(y - first_y)) < SMALLEST_BOX:
            return replace(self, corner=(x, y))
        found = segment(self.picture, [(min(first_x, x), min(first_y, y), max(first_x, x), max(first_y, y))])
        # A box is surer than a click, which may have taken two that touch. It takes the subject over, outline and all.
        return self._adding(found, np.where(cv2.dilate(found, OUTLINE) > 0, 0, self.labels))

    def _adding(self, found: np.ndarray, others: np.ndarray) -> Self:
        """Give the lowest free number to the part of `found` that is none of the `others`."""
        is_new = (found > 0) & (others == 0)
        if not is_new.any():
            raise CodanceError("Found no new subject there; try a box around it")
        free = set(range(1, MAX_LABEL + 1)) - set(label_numbers(others))
        if not free:
            raise CodanceError(f"{MAX_LABEL} subjects is the limit")
        return self._with(np.where(is_new, np.uint8(min(free)), others))

    def _with(self, labels: np.ndarray, are_people: bool = False) -> Self:
        return replace(self, labels=labels, are_people=are_people, corner=None, before=replace(self, corner=None))
