"""Folding a prompt's padding.

Wan attends to all 512 text tokens, padding included. The padding tokens are identical, so one of them gives the same
result if the log of their number is added to its attention logit.
"""

import math
from typing import Any

import torch
from diffusers.models.transformers.transformer_wan import WanAttnProcessor
from einops import rearrange
from torch import Tensor
from torch.nn.functional import pad

from codance.wan.backbone import TEXT_LENGTH

LENGTH_MULTIPLE = 8  # so that there are few lengths to compile for


def fold_padding(text: Tensor, longest: int, is_training: bool) -> Tensor:
    """Cut [B, 512, C] after a token that is padding in every prompt. `longest` is the longest prompt's length."""
    if is_training and text.is_cuda:  # there, the backward pass through an attention mask costs more than this saves
        return text
    return text[:, : (longest // LENGTH_MULTIPLE + 1) * LENGTH_MULTIPLE]


class FoldedTextProcessor(WanAttnProcessor):
    """A diffusers attention processor for the blocks' `attn2`. The last token of a short text stands for the rest."""

    def __call__(self, attn: Any, tokens: Tensor, text: Tensor, *_: None) -> Tensor:
        """tokens: [B, N, D], as is the result; text: [B, L, D]."""
        length = text.shape[1]
        if length >= TEXT_LENGTH:
            return super().__call__(attn, tokens, text)
        bias = pad(text.new_full((1, 1, 1, 1), math.log(TEXT_LENGTH - length + 1)), (length - 1, 0))
        # Written out, attention would round its logits to bfloat16. Under ZeRO, all ranks must run the same modules.
        is_safe = tokens.dtype == torch.float32 and not torch.distributed.is_initialized()
        if is_safe and 2 * attn.heads * length <= min(tokens.shape[1:]):
            return _attend_to_projected_values(attn, tokens, text, bias)
        return super().__call__(attn, tokens, text, bias)


def _attend_to_projected_values(attn: Any, tokens: Tensor, text: Tensor, bias: Tensor) -> Tensor:
    """Cross-attention that applies the output projection to the text's few values, and not to the video's many tokens.

    The projection is affine, so projecting each head's values and then mixing them equals mixing and then projecting.
    """
    heads = (attn.heads, -1)
    query = attn.norm_q(attn.to_q(tokens)).unflatten(2, heads)
    key = attn.norm_k(attn.to_k(text)).unflatten(2, heads)
    value = attn.to_v(text).unflatten(2, heads)
    weights = (torch.einsum("bnhd,blhd->bnhl", query, key / key.shape[-1] ** 0.5) + bias).softmax(-1)

    # Each head's value as a whole token in which the other heads are zero, and last a token that is all zero.
    one_head_each = torch.einsum("blhd,hg->bhlgd", value, torch.eye(attn.heads, device=value.device))
    projected = attn.to_out[0](pad(rearrange(one_head_each, "b h l g d -> b (h l) (g d)"), (0, 0, 0, 1)))
    projection_bias = projected[:, -1:]
    return weights.flatten(2) @ (projected[:, :-1] - projection_bias) + projection_bias
