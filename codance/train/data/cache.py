"""Latents, references and text embeddings on disk, so that no frozen encoder is in memory during a step.

An entry is named by a fingerprint of all that it is made from, so one that is out of date is simply never opened.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.fingerprint import fingerprint
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.video import stream_video
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.train.data.entries import is_whole, read_entry, write_entry
from codance.train.data.index import summarise
from codance.train.data.windows import ClipWindows
from codance.wan.backbone import Backbone
from codance.wan.text_encoder import TextEncoder
from codance.wan.vae import Reference, VideoVAE

Encoder = TypeVar("Encoder", bound=torch.nn.Module)
Job = TypeVar("Job")
Prompt = Literal["caption", "empty", "negative"]

LAYOUT = 2  # raise it when what an entry holds, or how it is computed, changes


@dataclass(frozen=True)
class CachedClip:
    windows: ClipWindows
    content: str  # a fingerprint of the prepared clip's files
    dancers: int
    file: Path
    text_files: dict[Prompt, Path] = field(hash=False)

    def load(self, window: int, reference: int) -> tuple[Tensor, Reference, Poses, np.ndarray]:
        """The latents, reference, poses and mask. A text clip has nobody in its poses and mask."""
        keys = [f"latents.{window}", f"joints.{window}", *(f"{k}.{reference}" for k in ("mask", "reference", "tokens"))]
        latents, joints, mask, *picture = read_entry(self.file, *keys)
        poses = Poses(joints.numpy(), self.windows.size, tuple(range(joints.shape[1])))
        return latents, Reference(*picture), poses, mask.numpy()

    def load_text(self, prompt: Prompt) -> Tensor:
        return read_entry(self.text_files[prompt], "text")[0]


def build_cache(
    cuts: dict[ClipWindows, Path], backbone: Backbone, dtype: torch.dtype, ranks: Ranks, negative_prompt: str = ""
) -> list[CachedClip]:
    """Each cut's entries, in its folder. The ranks share out those that are missing."""
    summaries, clips = summarise(cuts, ranks), []
    prompts: dict[Path, str] = {}

    @cache
    def text_file(folder: Path, prompt: str) -> Path:
        file = folder / f"text-{fingerprint(LAYOUT, backbone.text_fingerprint, str(dtype), prompt)}.safetensors"
        prompts[file] = prompt
        return file

    for cut, folder in cuts.items():
        content, dancers, caption = summaries[cut]
        key = fingerprint(LAYOUT, backbone.vae_fingerprint, content, cut.size, cut.frames, cut.starts)
        texts: dict[Prompt, str] = {"caption": caption, "empty": "", "negative": negative_prompt}
        files = {kind: text_file(folder, text) for kind, text in texts.items()}
        clips.append(CachedClip(cut, fingerprint(content, caption), dancers, folder / f"clip-{key}.safetensors", files))

    _fill("captions", prompts, lambda: TextEncoder(backbone, dtype), lambda umt5, text: {"text": umt5(text)}, ranks)
    _fill("clips", {clip.file: clip.windows for clip in clips}, lambda: VideoVAE.load(backbone), _encode_clip, ranks)
    return clips


def _fill(
    kind: str,
    jobs: dict[Path, Job],
    load: Callable[[], Encoder],
    encode: Callable[[Encoder, Job], dict[str, Tensor]],
    ranks: Ranks,
) -> None:
    missing = ranks.gather([file for file in ranks.shard(list(jobs)) if not is_whole(file)])
    if mine := ranks.shard(missing):
        encoder = load().to(local_device())
        for file in tqdm(mine, f"Caching {kind}", disable=not ranks.is_first):
            if not is_whole(file):  # another job may share the cache
                write_entry(file, encode(encoder, jobs[file]))
        del encoder
        gc.collect()
        torch.cuda.empty_cache()
    ranks.wait_for_files(missing)


def _encode_clip(codec: VideoVAE, cut: ClipWindows) -> dict[str, Tensor]:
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
