"""Metrics on a pretrained network's features: LPIPS, subject identity, CLIP-I and DINO."""

import warnings
from functools import partial
from statistics import fmean
from typing import Any

import lpips
import numpy as np
import timm
import torch
from einops import rearrange
from PIL import Image
from timm.models import load_state_dict_from_hf
from torch import Tensor
from torchvision.transforms.functional import normalize

from codance.core.hub import downloading
from codance.core.hub_names import DINO, LIKENESS, VGG
from codance.evaluate.videos import Answer, Scores, Truth
from codance.media.canvas import Fit, Size
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.labels import label_numbers
from codance.subjects.places import Box

LPIPS_SIDE = 256  # pixels, on the short side
IDENTITY_FRAMES = 6  # spread evenly over a case's scored frames


class Lpips:
    """LPIPS on VGG, between each frame and the true one.

    With `as_disco`, it follows DisCo's code: frames at full size, on 0 to 1 where the network expects -1 to 1.
    """

    def __init__(self, device: torch.device, as_disco: bool) -> None:
        self.device, self.as_disco = device, as_disco
        with downloading(VGG):
            weights = load_state_dict_from_hf(VGG)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # torchvision's, of how lpips calls it
            self.model = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False).to(device)
        # lpips' `slice2.5.weight` is timm's `features.5.weight`.
        renamed = {key: weights[f"features.{key.partition('.')[2]}"] for key in self.model.net.state_dict()}
        self.model.net.load_state_dict(renamed)

    @torch.no_grad()
    def __call__(self, truth: Truth, answers: list[Answer]) -> list[Scores]:
        """Score each answer. These are the library's own steps, apart, so that the truth goes through VGG once."""
        size = Size.of(truth.reference)
        scale = 1 if self.as_disco else min(1, LPIPS_SIDE / min(size))
        features = partial(self._features, Fit(size, Size(*(round(side * scale) for side in size))))

        streams = [answer.map_scored(features, truth) for answer in answers]
        distances: list[list[float]] = [[] for _ in answers]
        for true_features in map(features, truth.scored(truth.frames)):
            for stream, values in zip(streams, distances, strict=True):
                values.append(self._distance(true_features, next(stream)))
        name = "lpips_disco" if self.as_disco else "lpips"
        return [Scores({name: fmean(values)}) for values in distances]

    def _features(self, fit: Fit, frame: np.ndarray) -> list[Tensor]:
        """Return five of VGG's activations [1, C, h, w], each of unit length along C."""
        pixels = _to_batch([fit.picture(frame)], self.device)
        if not self.as_disco:
            pixels = 2 * pixels - 1
        return [lpips.normalize_tensor(layer) for layer in self.model.net(self.model.scaling_layer(pixels))]

    def _distance(self, first: list[Tensor], second: list[Tensor]) -> float:
        layers = zip(self.model.lins, first, second, strict=True)
        return sum(weigh((one - other) ** 2).mean().item() for weigh, one, other in layers)


class Identity:
    """The cosine between DINO's embeddings of each subject in the reference and in a few frames of an answer."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.model = _load_from_timm(DINO, device)

    def __call__(self, truth: Truth, answers: list[Answer]) -> list[Scores]:
        """Score each subject of each answer."""
        scored = np.flatnonzero(truth.is_scored)
        chosen = set(scored[np.linspace(0, len(scored) - 1, IDENTITY_FRAMES).round().astype(int)].tolist())
        labels = label_numbers(truth.labels)
        in_reference = {label: self.embed([_crop(truth.reference, _mask_box(truth.labels, label))]) for label in labels}
        boxes = {label: _subject_boxes(truth, label, sorted(chosen)) for label in labels}

        scores = []
        for answer in answers:
            frames = {number: frame for number, frame in enumerate(answer.frames) if number in chosen}
            cosines = {}
            for label in labels:
                in_answer = self.embed([_crop(frames[number], box) for number, box in boxes[label].items()])
                cosines[label] = torch.cosine_similarity(in_answer, in_reference[label]).mean().item()
            scores.append(Scores(subjects={"identity": cosines}))
        return scores

    @torch.no_grad()
    def embed(self, crops: list[Image.Image]) -> Tensor:
        """Return embeddings [N, D]. Each crop is stretched to a square: a centre crop would cut off head and feet."""
        config = self.model.pretrained_cfg
        squares = [np.array(crop.resize(config["input_size"][1:], Image.Resampling.BICUBIC)) for crop in crops]
        return self.model(normalize(_to_batch(squares, self.device), config["mean"], config["std"]))


class Likeness:
    """The cosine between the embeddings of each whole frame and of the reference. `name` is `clip_i` or `dino`."""

    def __init__(self, device: torch.device, name: str) -> None:
        self.device, self.name = device, name
        if name == "clip_i":
            # OpenAI trained CLIP with an activation that timm's config does not record.
            self.model = _load_from_timm(LIKENESS[name], device, act_layer="quick_gelu")
            centre_crop = 1.0
        else:
            self.model = _load_from_timm(LIKENESS[name], device)
            centre_crop = 224 / 256
        config = timm.data.resolve_model_data_config(self.model) | {"crop_pct": centre_crop}
        self.transform = timm.data.create_transform(**config)

    def __call__(self, truth: Truth, answers: list[Answer]) -> list[Scores]:
        """Score each answer."""
        reference = self.embed(truth.reference)

        def cosine(frame: np.ndarray) -> float:
            return torch.cosine_similarity(self.embed(frame), reference).item()

        return [Scores({self.name: fmean(answer.map_scored(cosine, truth))}) for answer in answers]

    @torch.no_grad()
    def embed(self, picture: np.ndarray) -> Tensor:
        """Return the embedding [1, D] of a picture [H, W, 3], cropped at the centre as the network's authors do."""
        return self.model(self.transform(Image.fromarray(picture))[None].to(self.device))


def _load_from_timm(name: str, device: torch.device, **options: str) -> Any:
    with downloading(name):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, **options)  # type: ignore[arg-type]
    return model.eval().to(device)


def _subject_boxes(truth: Truth, label: int, frames: list[int]) -> dict[int, Box]:
    """Return where to look for a subject, by frame: around its true skeleton, or with none, where its mask is."""
    if label - 1 in truth.poses.ids:
        track = truth.poses.track(truth.poses.ids.index(label - 1))
        boxes = {frame: box for frame in frames for box in skeleton_boxes(track, frame)}
        if boxes:
            return boxes
    return dict.fromkeys(frames, _mask_box(truth.labels, label))


def _mask_box(labels: np.ndarray, label: int) -> Box:
    rows, columns = np.nonzero(labels == label)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def _crop(picture: np.ndarray, box: Box) -> Image.Image:
    left, top, right, bottom = map(round, box)
    return Image.fromarray(picture).crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def _to_batch(pictures: list[np.ndarray], device: torch.device) -> Tensor:
    """Stack uint8 pictures [H, W, 3] as float [B, 3, H, W], on 0 to 1."""
    return rearrange(torch.from_numpy(np.stack(pictures)).to(device), "b h w c -> b c h w") / 255
