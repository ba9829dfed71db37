"""UniAnimate-DiT's checkpoint as an adapter. CoDance is built on it, so nothing is approximated."""

import logging
import re

import torch
from torch import Tensor

from codance.core.errors import CodanceError
from codance.model import reference_pose
from codance.model.adapter import LORA_PREFIX, Adapter
from codance.model.adapter_config import AdapterConfig
from codance.model.config import LoraSettings, ModelConfig, SamplingConfig
from codance.model.encoders import MaskEncoder
from codance.pose.style import DrawingStyle
from codance.wan.backbone import Backbone, BackboneId
from codance.wan.layer_names import LayerNames
from codance.wan.loading import empty_transformer

logger = logging.getLogger(__name__)

DRAWING = DrawingStyle(channels="bgr", extremities=True, canvas=(768, 512))
# The prompt is its one caption. The negative prompt is the one that its authors sample with: faults, in Chinese.
SAMPLING = SamplingConfig(
    steps=50, scheduler="euler", shift=5, guidance_scale=1.5, negative_drops=("pose",), retarget=True,
    prompt="a person is dancing",
    negative_prompt="\N{FULLWIDTH COMMA}".join([
        "细节模糊不清", "字幕", "作品", "画作", "画面", "静止", "最差质量", "低质量", "JPEG压缩残留", "丑陋的",
        "残缺的", "多余的手指", "画得不好的手部", "画得不好的脸部", "畸形的", "毁容的", "形态畸形的肢体",
        "手指融合", "杂乱的背景", "三条腿", "背景人很多", "倒着走",
    ]),
)  # fmt: skip
ENCODER_NAMES = {
    "dwpose_embedding.12.": "pose_encoder.projection.",
    "dwpose_embedding.": "pose_encoder.layers.",
    "randomref_embedding_pose.": reference_pose.PREFIX,
}
_LORA_KEY = re.compile(r"(?P<layer>.+)\.(?P<part>lora_[AB])(?:\.default)?\.weight")


def import_unianimate(weights: dict[str, Tensor], backbone: Backbone, origin: object) -> Adapter:
    """Turn the tensors of the file `origin` into an adapter. Every tensor is used, or the file is refused.

    The adapter also gets a mask encoder that does nothing yet, for fine-tuning.
    """
    with torch.device("meta"):
        names = LayerNames(empty_transformer(backbone, torch.float32))
    ours = {name: weight for key, weight in weights.items() if (name := _rename(key, names))}
    ranks = [len(weight) for key, weight in ours.items() if ".lora_A." in key]
    _refuse_unplaced({key: weight for key, weight in weights.items() if _rename(key, names) is None}, origin)
    if not ranks or "pose_encoder.projection.weight" not in ours:
        raise CodanceError(f"{origin}: not UniAnimate-DiT's checkpoint; a plain Wan LoRA goes to `animate --lora`")
    if len(ours) < len(weights):
        raise CodanceError(f"{origin}: holds some tensors twice, under different names")
    if not backbone.is_image_to_video:
        raise CodanceError(f"{origin}: needs an image-to-video backbone, which {backbone.name} is not")

    lora = LoraSettings(rank=ranks[0], image_attention=False)
    model = ModelConfig(lora=lora, encoder_channels=16, full_size_layers=3, drawing=DRAWING)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        ours |= MaskEncoder(model, backbone.geometry).state_dict(prefix="mask_encoder.")

    def adapter(identity: BackboneId) -> Adapter:
        window = {"fps": 16, "frames": 81, "height": 832, "width": 480, "most_subjects": 1}
        config = AdapterConfig(backbone=identity, model=model, sampling=SAMPLING, reference_pose=True, **window)
        return Adapter(config, {key: weight.contiguous() for key, weight in ours.items()}, str(origin))

    # The backbone's identity needs its weights, so it comes after the check.
    adapter(BackboneId(name=backbone.name, architecture="", fingerprint="")).check_fits(backbone)
    return adapter(backbone.id)


def _refuse_unplaced(unplaced: dict[str, Tensor], origin: object) -> None:
    """List tensors that UniAnimate-DiT does not have, such as those that CoDance's own checkpoint adds."""
    if not unplaced:
        return
    listed = [f"{key} ({' x '.join(map(str, weight.shape))})" for key, weight in unplaced.items()]
    for line in listed[1:]:
        logger.warning("There is no place for %s", line)
    others = f" or the {len(listed) - 1} listed above" if listed[1:] else ""
    advice = "only UniAnimate-DiT's checkpoint can be imported, and a plain Wan LoRA goes to `animate --lora`"
    raise CodanceError(f"{origin}: there is no place for {listed[0]}{others}; {advice}")


def _rename(key: str, names: LayerNames) -> str | None:
    if (found := _LORA_KEY.fullmatch(key)) and (layer := names.find(found["layer"])):
        return f"{LORA_PREFIX}{layer}.{found['part']}.weight"
    return next((new + key.partition(old)[2] for old, new in ENCODER_NAMES.items() if old in key), None)
