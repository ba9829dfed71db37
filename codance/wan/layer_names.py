"""Weights that other programs wrote: reading their files, and finding their layers in diffusers' Wan."""

import re
from pathlib import Path

from diffusers import WanTransformer3DModel
from safetensors.torch import load_file
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.hub import loading
from codance.wan.layouts.tensors import is_safetensors, read_torch_file

# diffusers' names, and Wan's own for them.
WAN_NAMES = {
    "attn1": "self_attn", "attn2": "cross_attn", "to_q": "q", "to_k": "k", "to_v": "v", "to_out.0": "o",
    "add_k_proj": "k_img", "add_v_proj": "v_img", "norm_added_k": "norm_k_img",
    "ffn.net.0.proj": "ffn.0", "ffn.net.2": "ffn.2",
    "condition_embedder.time_embedder.linear_1": "time_embedding.0",
    "condition_embedder.time_embedder.linear_2": "time_embedding.2",
    "condition_embedder.time_proj": "time_projection.1",
    "condition_embedder.text_embedder.linear_1": "text_embedding.0",
    "condition_embedder.text_embedder.linear_2": "text_embedding.2",
    "condition_embedder.image_embedder.norm1": "img_emb.proj.0",
    "condition_embedder.image_embedder.ff.net.0.proj": "img_emb.proj.1",
    "condition_embedder.image_embedder.ff.net.2": "img_emb.proj.3",
    "condition_embedder.image_embedder.norm2": "img_emb.proj.4",
    "norm2": "norm3", "proj_in": "before_proj", ".proj_out": ".after_proj", "proj_out": "head.head",
}  # fmt: skip
_DIFFUSERS_NAME = re.compile("|".join(map(re.escape, WAN_NAMES)))
_PREFIX = re.compile(
    r"^(base_model\.model\.)?(transformer\.|(model\.)?diffusion_model\.|(pipe\.)?(dit|vace)\.|lora_unet_+|lycoris_)?"
)


class LayerNames:
    """Finds a DiT's layers by their names in diffusers, PEFT, Wan, Wan-Fun, DiffSynth, ComfyUI, kohya or LyCORIS."""

    def __init__(self, transformer: WanTransformer3DModel) -> None:
        ours = {key.rpartition(".")[0] for key, _ in transformer.named_parameters() if key.endswith(".weight")}
        self._by_letters = {
            _letters(spelling): name
            for name in ours
            for spelling in (name, _DIFFUSERS_NAME.sub(lambda found: WAN_NAMES[found[0]], name))
        }

    def find(self, name: str) -> str | None:
        """diffusers' name for the layer called `name`, or None if the DiT has no such layer."""
        return self._by_letters.get(_letters(_PREFIX.sub("", name)))


def read_foreign_weights(file: Path) -> dict[str, Tensor]:
    """Read a flat file of tensors: safetensors, or a torch file through its weights-only loader."""
    if not file.is_file():
        raise CodanceError(f"{file}: no such file")
    with loading(file):
        weights = load_file(file) if is_safetensors(file) else read_torch_file(file)
    if not weights:
        raise CodanceError(f"{file}: not a flat file of tensors")
    return weights


def _letters(name: str) -> str:
    """kohya writes dots as underscores, which some names hold too."""
    return name.replace(".", "_")
