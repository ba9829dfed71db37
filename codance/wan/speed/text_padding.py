"""Wan attends to a prompt's padding, up to 512 tokens. They are all alike, so one that counts for the rest will do."""

import math
from typing import Any

import torch
from diffusers import WanTransformer3DModel
from diffusers.models.transformers.transformer_wan import WanAttnProcessor
from einops import rearrange
from torch import Tensor
from torch.nn.functional import pad

from codance.wan.backbone import TEXT_LENGTH


class FoldedTextAttention(WanAttnProcessor):
    def __call__(self, layers: Any, tokens: Tensor, text: Tensor, *_: None) -> Tensor:
        if (length := text.shape[1]) >= TEXT_LENGTH:
            return super().__call__(layers, tokens, text)
        bias = pad(text.new_full((1, 1, 1, 1), math.log(TEXT_LENGTH - length + 1)), (length - 1, 0))
        # Written out, attention would round its logits to bfloat16. Under ZeRO, all ranks must run the same modules.
        is_safe = tokens.dtype == torch.float32 and not torch.distributed.is_initialized()
        if is_safe and 2 * layers.heads * length <= min(tokens.shape[1:]):
            return _attend_to_projected_values(layers, tokens, text, bias)
        return super().__call__(layers, tokens, text, bias)


def accept_folded_text(transformer: WanTransformer3DModel) -> None:
    processor = FoldedTextAttention()
    for block in transformer.blocks:
        block.attn2.set_processor(processor)


def fold_padding(text: Tensor, longest: int) -> Tensor:
    """Cuts a padded batch after a token that is padding in all of its prompts, at one of few lengths to compile for."""
    return text[:, : (longest // 8 + 1) * 8]


def _attend_to_projected_values(layers: Any, tokens: Tensor, text: Tensor, bias: Tensor) -> Tensor:
    """The output projection is linear, so it can take each head's few values in place of the video's many tokens."""
    projections = layers.norm_q(layers.to_q(tokens)), layers.norm_k(layers.to_k(text)), layers.to_v(text)
    query, key, value = (each.unflatten(2, (layers.heads, -1)) for each in projections)
    weights = (torch.einsum("bnhd,bkhd->bnhk", query, key / key.shape[-1] ** 0.5) + bias).softmax(-1)
    alone = torch.einsum("bkhd,hg->bhkgd", value, torch.eye(layers.heads, device=value.device))
    projected = layers.to_out[0](pad(rearrange(alone, "b h k g d -> b (h k) (g d)"), (0, 0, 0, 1)))
    of_zero = projected[:, -1:]
    return weights.flatten(2) @ (projected[:, :-1] - of_zero) + of_zero
