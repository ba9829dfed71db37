"""Latents, references and text embeddings on disk, so that no frozen encoder is in memory during a step.

An entry is named by a fingerprint of all that it is made from, so one that is out of date is simply never opened.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.files import atomic
from codance.core.fingerprint import fingerprint
from codance.core.hub import loading
from codance.core.ranks import Ranks, local_device
from codance.data.windows import Cut
from codance.media.canvas import Fit, Size
from codance.media.pictures import read_mask, read_picture
from codance.media.video import stream_video
from codance.model.backbone import Backbone
from codance.model.frozen import Codec, Reference, TextEncoder
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses

Encoder = TypeVar("Encoder", bound=torch.nn.Module)
Job = TypeVar("Job")

LAYOUT = 1  # raise it when what an entry holds, or how it is computed, changes


@dataclass(frozen=True)
class CachedClip:
    cut: Cut
    content: str  # a fingerprint of the prepared clip's files
    file: Path
    caption_file: Path
    no_caption_file: Path

    def load(self, window: int, reference: int) -> tuple[Tensor, Reference, Poses, np.ndarray]:
        """The latents, reference, poses and mask. A text clip has nobody in its poses and mask."""
        with loading(self.file), safe_open(self.file, "pt") as entry:
            get = entry.get_tensor
            joints = get(f"joints.{window}").numpy()
            return (
                get(f"latents.{window}"),
                Reference(get(f"reference.{reference}"), get(f"tokens.{reference}")),
                Poses(joints, self.cut.size, tuple(range(joints.shape[1]))),
                get(f"mask.{reference}").numpy(),
            )

    def load_text(self, captioned: bool) -> Tensor:
        file = self.caption_file if captioned else self.no_caption_file
        with loading(file), safe_open(file, "pt") as entry:
            return entry.get_tensor("text")


def build_cache(cuts: dict[Cut, Path], backbone: Backbone, dtype: torch.dtype, ranks: Ranks) -> list[CachedClip]:
    """Each cut's entries, in its folder. The ranks share out those that are missing."""
    text_key = (LAYOUT, backbone.text_fingerprint, str(dtype))

    def describe(cut: Cut) -> tuple[Cut, str, str]:
        clip = cut.clip
        files = [file(number) for number in range(cut.references) for file in (clip.reference, clip.mask)]
        return cut, fingerprint(clip.video, *files, clip.poses if cut.references else None), clip.caption()

    found = {cut: rest for cut, *rest in ranks.gather([describe(cut) for cut in ranks.share(list(cuts))])}
    clips = []
    prompts: dict[Path, str] = {}
    for cut, folder in cuts.items():
        content, caption = found[cut]
        key = fingerprint(LAYOUT, backbone.codec_fingerprint, content, cut.size, cut.frames, cut.starts)
        texts = [folder / f"text-{fingerprint(text_key, prompt)}.safetensors" for prompt in (caption, "")]
        prompts |= dict(zip(texts, (caption, ""), strict=True))
        clips.append(CachedClip(cut, fingerprint(content, caption), folder / f"clip-{key}.safetensors", *texts))

    _fill("captions", prompts, lambda: TextEncoder(backbone, dtype), lambda umt5, text: {"text": umt5(text)}, ranks)
    _fill("clips", {clip.file: clip.cut for clip in clips}, lambda: Codec.load(backbone), _encode_clip, ranks)
    return clips


def _fill(
    kind: str,
    jobs: dict[Path, Job],
    load: Callable[[], Encoder],
    encode: Callable[[Encoder, Job], dict[str, Tensor]],
    ranks: Ranks,
) -> None:
    missing = ranks.gather([file for file in ranks.share(list(jobs)) if not _is_whole(file)])
    if mine := ranks.share(missing):
        encoder = load().to(local_device())
        for file in tqdm(mine, f"Caching {kind}", disable=not ranks.is_first):
            tensors = {
                key: tensor.clone(memory_format=torch.contiguous_format)
                for key, tensor in encode(encoder, jobs[file]).items()
            }
            with atomic(file) as partial:
                save_file(tensors, partial)
        del encoder
        gc.collect()
        torch.cuda.empty_cache()
    ranks.wait()
    if missing and not all(file.exists() for file in missing):
        raise CodanceError(
            f"{missing[0].parent}: rank {ranks.index} cannot see what the others cached; share the folder"
        )


def _is_whole(file: Path) -> bool:
    try:
        with safe_open(file, "pt"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False


def _encode_clip(codec: Codec, cut: Cut) -> dict[str, Tensor]:
    clip, record = cut.clip, cut.clip.record()
    fit = Fit(record.size, cut.size)
    joints = read_poses(clip.poses).fitted(fit).joints if cut.references else np.zeros((record.frames, 0, 18, 3))
    pictures, masks = [], []
    for number in range(cut.references):
        picture, mask = read_picture(clip.reference(number)), read_mask(clip.mask(number))
        if not all(Size.of(pixels).has_shape_of(record.size) for pixels in (picture, mask)):
            raise CodanceError(f"{clip.folder}: reference {number} or its mask is not shaped like the video")
        pictures.append(Fit(Size.of(picture), cut.size).picture(picture))
        masks.append(Fit(Size.of(mask), cut.size).mask(mask))

    def windows() -> Iterator[np.ndarray]:
        """From one pass over the video. In a text clip, each is its own reference."""
        recent, length = deque[np.ndarray](maxlen=cut.frames), 0
        for length, (_, frame) in enumerate(stream_video(clip.video), 1):
            recent.append(fit.picture(frame))
            if length - cut.frames in cut.starts:
                if not cut.references:
                    pictures.append(recent[0])
                    masks.append(np.zeros(cut.size, np.uint8))
                yield np.stack(recent)
        if not length == len(joints) == record.frames:
            raise CodanceError(f"{clip.folder}: has {length} frames and {len(joints)} poses, not {record.frames}")

    entry = {}
    for window, (start, latents) in enumerate(zip(cut.starts, codec.encode_all(windows()), strict=True)):
        entry[f"latents.{window}"] = latents
        entry[f"joints.{window}"] = torch.tensor(joints[start : start + cut.frames])
    for number, (reference, mask) in enumerate(zip(codec.encode_references(pictures, cut.frames), masks, strict=True)):
        entry[f"reference.{number}"], entry[f"tokens.{number}"] = reference
        entry[f"mask.{number}"] = torch.tensor(mask > 0)
    return entry
