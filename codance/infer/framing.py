"""Where the output's frame lies on the user's picture, so that no subject is cropped away."""

import cv2
import numpy as np

from codance.media.canvas import Fit, Size

SUBJECT_MARGIN = 0.15  # of their height: the room that a crop leaves beside the subjects, where the picture has it
UNKNOWN_SUBJECTS_MARGIN = 0.05  # of the picture: what a crop may take from each side when there is no mask


def frame_subjects(picture: Size, canvas: Size, labels: np.ndarray | None) -> Fit:
    """The central crop if that holds every subject, and else one that does. `labels` has the picture's shape."""
    whole = np.array([picture.width, picture.height] * 2)

    def holding(box: np.ndarray) -> Fit:
        return Fit(picture, canvas, keep=tuple(box.tolist()))

    if labels is None:
        return holding(whole * np.repeat([UNKNOWN_SUBJECTS_MARGIN, 1 - UNKNOWN_SUBJECTS_MARGIN], 2))
    left, top, width, height = cv2.boundingRect(labels)
    box = np.array([left, top, left + width, top + height]) * picture.width / labels.shape[1]
    margin = SUBJECT_MARGIN * (box[3] - box[1]) * np.array([-1, -0.5, 1, 0.5])
    centred, tight, roomy = Fit(picture, canvas), holding(box), holding((box + margin).clip(0, whole))
    # A margin is not worth moving the crop for, or repeating the picture's edges, unless the subjects alone need that.
    if tight.scale < centred.scale:
        return roomy
    return roomy if tight.offset != centred.offset and roomy.scale == centred.scale else tight
