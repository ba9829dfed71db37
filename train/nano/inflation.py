"""Training a video network on single frames, and then inflating its 2D kernels to 3D.

On one frame, only one of a kernel's three time slices sees any data. Without the others, it takes a third of the work.
"""

from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d
from torch import Tensor, nn


def deflate(model: nn.Module) -> None:
    """Replace each 3 x 3 x 3 convolution within `model` by a new 1 x 3 x 3 one."""
    for name, conv in list(model.named_modules()):
        if isinstance(conv, nn.Conv3d) and conv.kernel_size == (3, 3, 3):
            _, down, across = conv.stride
            flat = nn.Conv3d(conv.in_channels, conv.out_channels, (1, 3, 3), (1, down, across), padding=(0, 1, 1))
            model.set_submodule(name, flat)


def inflated(flat: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Weights that make `model` treat each frame as its deflated twin does, whose weights are `flat`.

    A kernel goes in the time slice that sees the current frame. The other slices, and any layer that the twin lacks,
    are zero.
    """
    weights = {}
    for key, like in model.state_dict().items():
        weights[key] = like.new_zeros(like.shape)
        if key not in flat:
            continue
        if flat[key].shape == like.shape:
            weights[key].copy_(flat[key])
        else:
            is_causal = isinstance(model.get_submodule(key.removesuffix(".weight")), WanCausalConv3d)
            weights[key][:, :, 2 if is_causal else 1] = flat[key][:, :, 0]
    return weights
