"""Faster convolutions over video, for the VAE and for drawn skeletons. The results are the same."""

from collections.abc import Callable

import numpy as np
import torch
from einops import rearrange
from scipy.ndimage import binary_dilation
from torch import Tensor, nn
from torch.nn.functional import conv3d, pad

from codance.distributed.devices import to_device

PACKED_PIXELS = 4


class PackedConv3d(nn.Conv3d):
    """A 3 x 3 x 3 convolution with stride 1 and padding 1.

    On a GPU, four neighbouring pixels are packed into the channel axis, to fill the tensor cores.
    """

    def forward(self, video: Tensor) -> Tensor:
        """[B, C_in, T, H, W] to [B, C_out, T, H, W]. W is a multiple of 4."""
        return self.forward_packed(video) if video.is_cuda else super().forward(video)

    def forward_packed(self, video: Tensor) -> Tensor:
        """The same as `forward`, on any device."""
        assert self.bias is not None
        # Reshaped with channels last, or torch would lose track of that memory format.
        pixels, weight = video.movedim(1, -1), self.weight.movedim(1, -1)
        if spare_channels := -self.in_channels % 4:
            pixels, weight = pad(pixels, (0, spare_channels)), pad(weight, (0, spare_channels))
        pixels = rearrange(pixels, "b t h (w n) c -> b t h w (n c)", n=PACKED_PIXELS)
        # A kernel for each of the four output pixels, at its place among the twelve pixels of three packs.
        shifted = [pad(weight, (0, 0, 3 + place, 6 - place)) for place in range(PACKED_PIXELS)]
        kernels = rearrange(shifted, "m o t h (w n) c -> (m o) t h w (n c)", n=PACKED_PIXELS)
        packed = conv3d(pixels.movedim(-1, 1), kernels.movedim(-1, 1), self.bias.repeat(PACKED_PIXELS), padding=1)
        return rearrange(packed.movedim(1, -1), "b t h w (n c) -> b t h (w n) c", n=PACKED_PIXELS).movedim(-1, 1)


def skip_blank_lines(
    encode: Callable[[Tensor], Tensor], video: Tensor, is_drawn: np.ndarray, stride: int, reach: int
) -> Tensor:
    """`encode(video)` for a convolutional encoder and a mostly black video, without the black rows and columns.

    Far from any drawing and from the edges, all rows of the features are alike, and so are all columns. So one of each
    is computed, and repeated.

    Args:
        encode: From [B, T, H, W, 3] to [B, C, T', H / stride, W / stride].
        video: [B, T, H, W, 3].
        is_drawn: [H, W], true wherever any frame is not black. It is on the host, so that nothing waits for a GPU.
        stride: Pixels per feature cell.
        reach: How many cells away a pixel can still have an effect.
    """
    sources = []
    for axis, has_drawing in ((2, is_drawn.any(axis=1)), (3, is_drawn.any(axis=0))):
        cells = has_drawing.reshape(-1, stride).any(axis=1)
        # One more than the reach, so that each kept run ends on a cell that sees only black.
        is_kept = binary_dilation(cells, iterations=reach + 1, border_value=1)
        video = _select(video, axis, np.flatnonzero(is_kept.repeat(stride)))
        sources.append(is_kept.cumsum() - 1)
    rows, columns = sources
    return _select(_select(encode(video), 3, rows), 4, columns)


def channels_last(model: nn.Module) -> None:
    """Put a model's convolutions in their fastest memory format. `Module.to` cannot where some are 2D and some 3D."""
    for conv in model.modules():
        if isinstance(conv, nn.Conv2d | nn.Conv3d):
            conv.weight.data = conv.weight.data.movedim(1, -1).contiguous().movedim(-1, 1)


def _select(values: Tensor, axis: int, indices: np.ndarray) -> Tensor:
    """It runs even where it selects everything, since ZeRO-3 hangs if the backward pass depends on a rank's data."""
    return values.index_select(axis, to_device(torch.from_numpy(indices), values.device))
