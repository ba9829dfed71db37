"""The one place where the DiT is made faster or smaller. `docs/results.md` has what each step is worth."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from peft.tuners.lora import LoraLayer

from codance.wan.dit import DiT
from codance.wan.speed.attention import SelfAttentionProcessor
from codance.wan.speed.blocks import BlockRunner, ChunkedFeedForward, OnDevice
from codance.wan.speed.fp8 import frozen_linears, quantize_layer
from codance.wan.speed.fused_gelu import FusedLinearGelu
from codance.wan.speed.int8 import ATTENTION_BACKEND, Int8, use_int8_products
from codance.wan.speed.lora_merge import LoraDelta, apply_loras
from codance.wan.speed.sequence_parallel import SequenceParallel
from codance.wan.speed.text_padding import FoldedTextProcessor


@dataclass(frozen=True)
class Optimizations:
    """What `optimize` does beyond the attention processors, which it always sets."""

    fp8: bool = False
    """Store the blocks' frozen matrices in fp8."""
    int8: Int8 = field(default_factory=Int8)
    """What runs in 8 bits. Products cannot where the matrices are stored in fp8."""
    loras: Sequence[LoraDelta] = ()
    """Frozen LoRAs to add."""
    inference_only: bool = False
    """Allow kernels that have no backward pass."""
    checkpointing: bool = False
    """Recompute each block in the backward pass."""
    kept_attention_bytes: float = 0
    """With checkpointing, the memory for self-attention outputs, which are then not recomputed."""
    compile: bool | None = False
    """Compile the blocks. None does for a real Wan, if the machine can."""
    on_device: OnDevice = contextlib.nullcontext
    """For offloading: brings a block to the device while it runs."""
    sequence_parallel: SequenceParallel = field(default_factory=SequenceParallel)
    """Splits the tokens over the ranks of its group, for as long as it has one."""


def optimize(dit: DiT, options: Optimizations) -> None:
    """Apply `options` in place, once, after the weights are loaded and before DeepSpeed wraps the model."""
    # 1. Quantize. It comes before the LoRAs, which would lose their precision if they were quantized too.
    if options.fp8:
        for name in list(frozen_linears(dit)):
            quantize_layer(dit, name)

    # 2. Add frozen LoRAs. A trained one need not cast its input to float32, only for autocast to cast it back.
    apply_loras(dit, options.loras)
    for layer in dit.modules():
        if isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False

    # 3. Swap in faster layers. They take over the quantized layers and the LoRAs as they now are.
    if options.int8.products:
        use_int8_products(dit)
    backend = ATTENTION_BACKEND if options.int8.attention else None
    self_attention, cross_attention = SelfAttentionProcessor(options.sequence_parallel, backend), FoldedTextProcessor()
    for block in dit.all_blocks():
        block.attn1.set_processor(self_attention)
        block.attn2.set_processor(cross_attention)
        if options.inference_only and not options.int8.products:
            block.ffn.net[0] = FusedLinearGelu(block.ffn.net[0].proj)
        if options.checkpointing and options.compile is not False:
            block.ffn = ChunkedFeedForward(block.ffn)
    dit.folds_text_padding = True

    # 4. From the inside out, each block is then checkpointed, compiled and offloaded, on this rank's tokens.
    dit.run_block = BlockRunner(options.compile, options.checkpointing, options.kept_attention_bytes, options.on_device)
    dit.sequence_parallel = options.sequence_parallel
