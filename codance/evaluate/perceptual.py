"""LPIPS, and whether the picture and each subject keep their looks."""

import warnings
from collections.abc import Iterator
from typing import Any

import lpips
import numpy as np
import timm
import torch
from einops import rearrange
from PIL import Image
from timm.models import load_state_dict_from_hf
from torch import Tensor, nn
from torchvision.transforms.functional import normalize

from codance.core.hub import loading
from codance.core.models import DINO, LIKENESS, VGG
from codance.evaluate.videos import Answer, Scores, Truth
from codance.media.canvas import Fit, Size
from codance.subjects.boxes import Box, skeleton_boxes
from codance.subjects.labels import label_numbers

LPIPS_SIDE = 256
PIXELS_PER_BATCH = 2**17
IDENTITY_FRAMES = 6  # spread evenly over a case


class Lpips:
    def __init__(self, device: torch.device, as_disco: bool) -> None:
        self.device, self.as_disco = device, as_disco
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # torchvision's, of how lpips calls it
            self.model = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False).to(device)
        with loading(VGG):
            weights = load_state_dict_from_hf(VGG)
            ours = {key: weights[f"features.{key.partition('.')[2]}"] for key in self.model.net.state_dict()}
            self.model.net.load_state_dict(ours)

    @torch.no_grad()
    def __call__(self, truth: Truth, answers: list[Answer]) -> list[Scores]:
        size = Size.of(truth.reference)
        scale = 1 if self.as_disco else min(1, LPIPS_SIDE / min(size))
        fit = Fit(size, Size(*(round(side * scale) for side in size)))
        totals = np.zeros(len(answers))
        # The library's own steps, so that the truth goes through the network once for all answers.
        videos = (self._features(frames, fit) for frames in (truth.frames, *(each.frames for each in answers)))
        for wanted, *found in zip(*videos, strict=True):
            for number, features in enumerate(found):
                layers = zip(self.model.lins, wanted, features, strict=True)
                totals[number] += sum(
                    weigh((one - other) ** 2).mean((2, 3)).sum().item() for weigh, one, other in layers
                )
        return [Scores({"lpips_disco" if self.as_disco else "lpips": total / len(truth.frames)}) for total in totals]

    def _features(self, frames: np.ndarray, fit: Fit) -> Iterator[list[Tensor]]:
        step = max(1, PIXELS_PER_BATCH // fit.canvas.area)
        for start in range(0, len(frames), step):
            pixels = _batch([fit.picture(frame) for frame in frames[start : start + step]], self.device)
            layers = self.model.net(self.model.scaling_layer(pixels if self.as_disco else 2 * pixels - 1))
            yield list(map(lpips.normalize_tensor, layers))


class Identity:
    """A subject is looked for around its true skeleton, or with none, where the reference has it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        with loading(DINO):
            self.model: Any = timm.create_model(f"hf-hub:{DINO}", pretrained=True).eval().to(device)

    def __call__(self, truth: Truth, answers: list[Answer]) -> list[Scores]:
        frames = np.unique(np.linspace(0, len(truth.frames) - 1, IDENTITY_FRAMES).round().astype(int))
        scores = [Scores(subjects={"identity": {}}) for _ in answers]
        for label in label_numbers(truth.labels):
            pixels = np.argwhere(truth.labels == label)[:, ::-1]
            place = (*pixels.min(0), *pixels.max(0) + 1)
            wanted = self.embed([_crop(truth.reference, place)])
            boxes = dict.fromkeys(frames, place)
            if label - 1 in truth.poses.ids:
                track = truth.poses.track(truth.poses.ids.index(label - 1))
                boxes = {frame: box for frame in frames for box in skeleton_boxes(track, frame)} or boxes
            for answer, score in zip(answers, scores, strict=True):
                found = self.embed([_crop(answer.frames[frame], box) for frame, box in boxes.items()])
                score.subjects["identity"][label] = nn.functional.cosine_similarity(found, wanted).mean().item()
        return scores

    @torch.no_grad()
    def embed(self, crops: list[Image.Image]) -> Tensor:
        """Each is stretched to a square, since a central crop would cut off a head and feet."""
        config = self.model.pretrained_cfg
        squares = [np.array(crop.resize(config["input_size"][1:], Image.Resampling.BICUBIC)) for crop in crops]
        return self.model(normalize(_batch(squares, self.device), config["mean"], config["std"]))


class Likeness:
    """Of whole frames to the reference, each cropped at the centre as the network's authors do."""

    def __init__(self, device: torch.device, name: str) -> None:
        self.device, self.name = device, name
        # OpenAI trained CLIP with an activation that timm's config does not record.
        activation, crop = ("quick_gelu", 1) if name == "clip_i" else (None, 224 / 256)
        with loading(LIKENESS[name]):
            self.model = timm.create_model(f"hf-hub:{LIKENESS[name]}", pretrained=True, act_layer=activation)
        self.model.eval().to(device)
        self.transform = timm.data.create_transform(
            **timm.data.resolve_model_data_config(self.model) | {"crop_pct": crop}
        )

    def __call__(self, truth: Truth, answers: list[Answer]) -> list[Scores]:
        wanted = self.embed(truth.reference)
        cosines = ([torch.cosine_similarity(self.embed(frame), wanted).item() for frame in a.frames] for a in answers)
        return [Scores({self.name: float(np.mean(each))}) for each in cosines]

    @torch.no_grad()
    def embed(self, picture: np.ndarray) -> Tensor:
        return self.model(self.transform(Image.fromarray(picture))[None].to(self.device))


def _crop(picture: np.ndarray, box: Box) -> Image.Image:
    left, top, right, bottom = map(round, box)
    return Image.fromarray(picture).crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def _batch(pictures: list[np.ndarray], device: torch.device) -> Tensor:
    return rearrange(torch.from_numpy(np.stack(pictures)).to(device), "b h w c -> b c h w") / 255
