"""Checks of the backbone's weights and of the pose and mask models. Each returns what it measured, or raises."""

import math

import numpy as np
import torch
from diffusers import WanTransformer3DModel, WanVACETransformer3DModel
from torch import Tensor
from tqdm import tqdm

from codance.check.findings import NotChecked
from codance.core.errors import CodanceError
from codance.core.memory import describe_size, host_memory
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.evaluate.frames import mean_squared_error
from codance.evaluate.pixels import mean_psnr
from codance.infer.memory import free_gigabytes
from codance.media.canvas import Size
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import BODY, MIN_CONFIDENCE
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.masks import Segmenter
from codance.wan.backbone import CLIP_TOKENS, IDENTIFYING_PARTS, TEXT_LENGTH, Backbone
from codance.wan.loading import empty_transformer, encoder_bytes, load_weights, on_device
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.text_encoder import TextEncoder
from codance.wan.vae import VideoVAE, to_frames

MAX_WEIGHT = 1e6  # trained weights are far below it, and overwritten bytes mostly far above
MIN_PSNR, MIN_MASK_IOU = 20, 0.5
# Relative to the output's size. Our pass orders some sums differently, and each layer adds its rounding.
FORWARD_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.08}
SIZE, FRAMES, PROMPT = Size(176, 288), 5, "Two people are dancing"


def check_weights(backbone: Backbone) -> str:
    """Read every tensor, and look for values that no training leaves."""
    parts = [*IDENTIFYING_PARTS, *(["image_encoder"] if backbone.has_image_encoder else [])]
    tensors = [(part, key, each) for part in parts for key, each in backbone.stored_tensors(part).items()]
    for part, key, tensor in tqdm(tensors, "Reading the weights", leave=False, disable=None):
        low, high = (float(end) for end in tensor.read(torch.float32).aminmax())
        is_blank = part == "transformer" and len(tensor.shape) == 2 and low == high == 0
        if is_blank or not -MAX_WEIGHT < low <= high < MAX_WEIGHT:
            raise CodanceError(f"{key} in {tensor.file} is damaged: its values run from {low:g} to {high:g}")
    count = sum(math.prod(tensor.shape) for *_, tensor in tensors)
    return f"{backbone.architecture}, {count:,} parameters in {len(tensors):,} tensors; {backbone.id.fingerprint}"


def check_text_encoder(backbone: Backbone, dtype: torch.dtype, device: torch.device) -> str:
    """Embed a prompt. A GPU that is too small leaves that to the host, since `animate` would offload umT5 too."""
    if not _fits(encoder_bytes(backbone, "text_encoder", dtype), device):
        device = torch.device("cpu")
    text = TextEncoder(backbone, dtype, device)(PROMPT)
    if not text.isfinite().all():
        raise CodanceError("a prompt's embedding is not finite")
    return f"a prompt of {len(text)} tokens has an embedding with a deviation of {text.float().std():.3f}"


@torch.no_grad()
def check_forward_pass(backbone: Backbone, dtype: torch.dtype, device: torch.device) -> str:
    """Run diffusers' own forward pass on the DiT, and then ours, with its optimisations, on the same inputs."""
    dit = empty_transformer(backbone, dtype).requires_grad_(False)
    size = sum(weight.nbytes for weight in dit.parameters())
    if not _fits(size, device):
        raise NotChecked(f"the whole DiT takes {describe_size(size)}, which does not fit on one device")
    load_weights(dit, backbone, on_device(device))
    dit.to(device)
    config, generator = dit.config, torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.randn(1, *shape, generator=generator).to(device, dtype)

    grid, length = backbone.geometry.latent_shape(FRAMES, SIZE)[1:], 7
    text = torch.nn.functional.pad(noise(length, config.text_dim) / 10, (0, 0, 0, TEXT_LENGTH - length))
    image_tokens = noise(CLIP_TOKENS, config.image_dim) if backbone.has_image_encoder else None
    inputs = (noise(config.in_channels, *grid), torch.tensor([700.0], device=device), text, image_tokens)
    if backbone.is_vace:
        control = noise(config.vace_in_channels, *grid)
        stock = WanVACETransformer3DModel.forward(dit, *inputs, control).sample.float()
    else:
        control, stock = None, WanTransformer3DModel.forward(dit, *inputs).sample.float()
    optimize(dit, Optimizations(inference_only=True))
    ours = dit(*inputs, text_length=length, control=control).float()

    difference, precision = float((ours - stock).norm() / stock.norm()), str(dtype).removeprefix("torch.")
    if not stock.isfinite().all():
        raise CodanceError(f"diffusers' own output is not finite in {precision}")
    if not difference <= FORWARD_TOLERANCE[dtype]:
        raise CodanceError(f"it differs from diffusers' by {difference:.1e} in {precision}")
    return f"within {difference:.1e} of diffusers' in {precision}"


def check_vae(backbone: Backbone, device: torch.device) -> str:
    """Encode and decode a drawn clip, and encode its picture as a reference."""
    scene, vae = _scene(), VideoVAE.load(backbone, device)
    decoded = to_frames(vae.decode(vae.encode(scene.frames)[None]))
    psnr = mean_psnr(list(map(mean_squared_error, decoded, scene.frames)))
    if psnr < MIN_PSNR:
        raise CodanceError(f"a clip comes back at only {psnr:.1f} dB")
    if not all(part.isfinite().all() for part in vae.encode_reference(scene.reference, FRAMES)):
        raise CodanceError("a picture's encoding is not finite")
    return f"a clip comes back at {psnr:.1f} dB"


def check_pose_model(estimator: DWPose) -> str:
    """Run both of DWPose's networks. A drawing says little of its accuracy, so only that they run is checked."""
    joints = estimator(_scene().reference, insist=True)
    if not np.isfinite(joints).all():
        raise CodanceError("its joints are not finite")
    return f"it ran, and saw {(joints[0, :BODY, 2] >= MIN_CONFIDENCE).sum()} of a drawn figure's {BODY} joints"


def check_mask_model(segment: Segmenter) -> str:
    """Cut out a drawn figure, and compare that with its true mask."""
    scene = _scene()
    found, true = segment(scene.reference, skeleton_boxes(scene.reference_pose, 0)) > 0, scene.mask > 0
    iou = (found & true).sum() / (found | true).sum()
    if iou < MIN_MASK_IOU:
        raise CodanceError(f"its mask of a drawn figure has an IoU of only {iou:.2f}")
    return f"its mask of a drawn figure has an IoU of {iou:.2f}"


def _fits(size: float, device: torch.device) -> bool:
    return size < 0.9 * (free_gigabytes() * 1e9 if device.type == "cuda" else host_memory())


def _scene() -> Scene:
    rng = np.random.default_rng(3)
    return draw_scene(rng, Dance.random(rng, FRAMES, FPS), SIZE, subjects=1, kind="bear")
