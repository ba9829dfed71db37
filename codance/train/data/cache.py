"""Latents, references and text embeddings on disk, so that no frozen encoder is in memory during a step.

An entry is named by a fingerprint of all that it is made from, so one that is out of date is simply never opened.
A prompt's entry holds `text`. A clip's entry holds these tensors, for F frames of H x W pixels and P tracks:

    latents.WINDOW      [C, T, H/8, W/8], the window's video
    joints.WINDOW       [F, P, J, 3], as in `Poses`
    skeletons.WINDOW    [C, T, H/8, W/8], the latents of those joints as VACE draws them; only for a VACE
    reference.NUMBER    the latents of a `Reference`
    tokens.NUMBER       its image tokens
    mask.NUMBER         [H, W], bool: the subjects in that reference
"""

import gc
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Literal, TypeVar

import cv2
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
from codance.model.conditioning import Controls
from codance.model.reference_pose import ReferencePose
from codance.pose.draw_vace import draw_vace_poses
from codance.pose.files import read_poses
from codance.pose.keypoints import BODY, Poses
from codance.train.data.entries import is_whole, read_entry, write_entry
from codance.train.data.index import summarise
from codance.train.data.windows import ClipWindows
from codance.wan.backbone import Backbone
from codance.wan.text_encoder import TextEncoder
from codance.wan.vace import whole_frame_control
from codance.wan.vae import Reference, VideoVAE

Encoder = TypeVar("Encoder", bound=torch.nn.Module)
Source = TypeVar("Source")
Prompt = Literal["caption", "empty", "negative"]

LAYOUT = 2  # raise it when what an entry holds, or how it is computed, changes


@dataclass(frozen=True)
class CachedClip:
    """A clip whose windows, references and prompts are encoded in the cache. It holds paths, and no tensors."""

    windows: ClipWindows
    content: str  # a fingerprint of the prepared clip's files and caption
    dancers: int  # the most people in any one frame
    file: Path  # the clip's entry
    text_files: dict[Prompt, Path] = field(hash=False)  # the entries of its prompts
    has_controls: bool = False

    def load(self, window: int, reference: int) -> tuple[Tensor, Reference, Poses, np.ndarray]:
        """Read one sample: latents [C, T, H/8, W/8], the encoded reference, poses, and a bool mask [H, W].

        A text clip has no tracks in its poses and an empty mask. Its reference n is the first frame of window n.
        """
        latents, joints, mask, reference_latents, image_tokens = read_entry(
            self.file,
            f"latents.{window}",
            f"joints.{window}",
            f"mask.{reference}",
            f"reference.{reference}",
            f"tokens.{reference}",
        )
        poses = Poses(joints.numpy(), self.windows.size, ids=tuple(range(joints.shape[1])))
        return latents, Reference(reference_latents, image_tokens), poses, mask.numpy()

    def load_controls(self, window: int, reference: Reference) -> Controls | None:
        """VACE's controls for one sample, or None on any other backbone."""
        if not self.has_controls:
            return None
        skeletons = read_entry(self.file, f"skeletons.{window}")[0] if self.windows.task == "animation" else None
        return Controls(whole_frame_control(reference, skeletons), whole_frame_control(reference, None))

    def load_text(self, prompt: Prompt) -> Tensor:
        """Read umT5's embeddings [L, C_text] of the clip's caption, the empty prompt or the negative prompt."""
        return read_entry(self.text_files[prompt], "text")[0]


def build_cache(
    clips: dict[ClipWindows, Path],
    backbone: Backbone,
    dtype: torch.dtype,
    ranks: Ranks,
    negative_prompt: str = "",
    reference_pose: ReferencePose | None = None,
) -> list[CachedClip]:
    """Encode whatever the cache lacks, divided among the ranks, and return all the clips. Every rank must call it.

    Args:
        clips: Each clip, with the folder to cache it in.
        backbone: Whose text encoder and VAE are used. They are loaded one at a time, and only if they are needed.
        dtype: The text encoder's.
        ranks: Those that do the work. They must all see the same folders.
        negative_prompt: Encoded beside the captions, for validation videos.
        reference_pose: For fine-tuning an import, whose references are then encoded as UniAnimate-DiT does it.
    """
    summaries = summarise(clips, ranks)
    prompts: dict[Path, str] = {}

    @cache
    def register_prompt(folder: Path, prompt: str) -> Path:
        file = _prompt_entry(folder, prompt, backbone, dtype)
        prompts[file] = prompt
        return file

    cached, encoders = [], backbone.vae_fingerprint
    if reference_pose:
        encoders = fingerprint(encoders, reference_pose.fingerprint())
    for windows, folder in clips.items():
        content, dancers, caption = summaries[windows]
        key = fingerprint(LAYOUT, encoders, content, windows.size, windows.frames, windows.starts)
        texts: dict[Prompt, str] = {"caption": caption, "empty": "", "negative": negative_prompt}
        text_files = {kind: register_prompt(folder, text) for kind, text in texts.items()}
        file = folder / f"clip-{key}.safetensors"
        cached.append(CachedClip(windows, fingerprint(content, caption), dancers, file, text_files, backbone.is_vace))

    _write_missing("captions", prompts, partial(TextEncoder, backbone, dtype), _encode_prompt, ranks)
    videos = {clip.file: clip.windows for clip in cached}
    load_vae = partial(VideoVAE.load, backbone, antialias_clip=reference_pose is None)
    _write_missing("clips", videos, load_vae, partial(_encode_clip, reference_pose=reference_pose), ranks)
    return cached


def cached_prompts(
    prompts: list[str], folder: Path, backbone: Backbone, dtype: torch.dtype, ranks: Ranks
) -> dict[str, Tensor]:
    """Return umT5's embeddings [L, C_text] of each prompt, through the cache in `folder`. Every rank must call it."""
    files = {_prompt_entry(folder, prompt, backbone, dtype): prompt for prompt in prompts}
    _write_missing("prompts", files, partial(TextEncoder, backbone, dtype), _encode_prompt, ranks)
    return {prompt: read_entry(file, "text")[0] for file, prompt in files.items()}


def _prompt_entry(folder: Path, prompt: str, backbone: Backbone, dtype: torch.dtype) -> Path:
    return folder / f"text-{fingerprint(LAYOUT, backbone.text_fingerprint, str(dtype), prompt)}.safetensors"


def _write_missing(
    label: str,
    sources: dict[Path, Source],
    load_encoder: Callable[[torch.device], Encoder],
    encode: Callable[[Encoder, Source], dict[str, Tensor]],
    ranks: Ranks,
) -> None:
    """Write each entry in `sources` that is not whole, free the encoder, and wait for the other ranks' entries."""
    missing = ranks.gather([file for file in ranks.shard(list(sources)) if not is_whole(file)])
    own_files = ranks.shard(missing)
    if own_files:
        encoder = load_encoder(local_device())
        for file in tqdm(own_files, f"Caching {label}", disable=not ranks.is_first):
            if not is_whole(file):  # another job that uses this cache may have written it since
                write_entry(file, encode(encoder, sources[file]))
        del encoder
        gc.collect()
        torch.cuda.empty_cache()
    ranks.wait_for_files(missing)


def _encode_prompt(text_encoder: TextEncoder, prompt: str) -> dict[str, Tensor]:
    return {"text": text_encoder(prompt)}


def _encode_clip(vae: VideoVAE, windows: ClipWindows, reference_pose: ReferencePose | None) -> dict[str, Tensor]:
    """Compute the tensors of a clip's entry, decoding its video once."""
    clip, record = windows.clip, windows.clip.record()
    to_canvas = Fit(record.size, windows.size)
    if windows.task == "animation":
        poses = read_poses(clip.poses).fitted(to_canvas)
    else:
        poses = Poses(np.zeros((record.frames, 0, BODY, 3)), windows.size, ids=())
    pictures, masks = read_references(windows, record.size)

    def stream_windows() -> Iterator[np.ndarray]:
        """Yield each window's frames [F, H, W, 3]. In a text clip, add its first frame to the references."""
        recent = deque[np.ndarray](maxlen=windows.frames)
        decoded = 0
        for _, frame in stream_video(clip.video):
            recent.append(to_canvas.picture(frame))
            decoded += 1
            if decoded - windows.frames in windows.starts:
                if windows.task == "text":
                    pictures.append(recent[0])
                    masks.append(np.zeros(windows.size, np.uint8))
                yield np.stack(recent)
        if not decoded == len(poses) == record.frames:
            raise CodanceError(f"{clip.folder}: has {decoded} frames and {len(poses)} poses, not {record.frames}")

    entry = {}
    for window, (start, latents) in enumerate(zip(windows.starts, vae.encode_all(stream_windows()), strict=True)):
        entry[f"latents.{window}"] = latents
        entry[f"joints.{window}"] = torch.tensor(poses[start : start + windows.frames].joints)
    if vae.is_vace and windows.task == "animation":
        drawings = (draw_vace_poses(poses[start : start + windows.frames]) for start in windows.starts)
        entry |= {f"skeletons.{window}": latents for window, latents in enumerate(vae.encode_all(drawings))}
    references = vae.encode_references(pictures, windows.frames)
    if reference_pose and windows.task == "animation":
        frames = _nearest_frames(pictures, (to_canvas.picture(frame) for _, frame in stream_video(clip.video)))
        references = [reference_pose.added_to(each, poses[[n]]) for each, n in zip(references, frames, strict=True)]
    for number, (reference, mask) in enumerate(zip(references, masks, strict=True)):
        entry[f"reference.{number}"], entry[f"tokens.{number}"] = reference
        entry[f"mask.{number}"] = torch.tensor(mask > 0)
    return entry


def _nearest_frames(pictures: list[np.ndarray], frames: Iterator[np.ndarray]) -> list[int]:
    """The number of the frame that is most like each picture. A dataset does not record where a reference is from."""
    distances = [[cv2.norm(picture, frame, cv2.NORM_L1) for picture in pictures] for frame in frames]
    return np.argmin(distances, axis=0).tolist()


def read_references(windows: ClipWindows, video_size: Size) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Read a clip's reference pictures [H, W, 3] and their masks [H, W], resized for training."""
    clip = windows.clip
    pictures, masks = [], []
    for number in range(windows.references):
        picture, mask = read_picture(clip.reference(number)), read_mask(clip.mask(number))
        if not all(Size.of(pixels).has_shape_of(video_size) for pixels in (picture, mask)):
            raise CodanceError(f"{clip.folder}: reference {number} or its mask is not shaped like the video")
        pictures.append(Fit(Size.of(picture), windows.size).picture(picture))
        masks.append(Fit(Size.of(mask), windows.size).mask(mask))
    return pictures, masks
