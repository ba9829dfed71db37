"""The same LoRA training step and the same guided sampling step, in codance and in its peers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import init_empty_weights
from diffusers import WanTransformer3DModel
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.distributed.ranks import Ranks
from codance.media.canvas import Fit, Size
from codance.model.adapter import Adapter, set_weights
from codance.model.conditioning import Conditioner, Conditioning
from codance.model.config import LoraSettings
from codance.model.flow import TIMESTEPS, shifted
from codance.model.network import CoDanceModel, lora_config
from codance.train.config import TrainConfig
from codance.train.data.batches import Batch
from codance.train.data.sampler import SampleSpec
from codance.train.engines import TorchEngine
from codance.train.step import take_step
from codance.train.stopping import stoppable
from codance.wan.backbone import CLIP_TOKENS, Backbone
from codance.wan.loading import empty_transformer
from codance.wan.speed.lora_merge import apply_loras
from codance.wan.vae import Reference

DANCERS, PROMPT_TOKENS, QUANTILE = 3, 20, 0.5
UPDATE_SIZE = 0.01  # of the weights: too small for codance to merge in bfloat16

Velocity = Callable[[Tensor, Tensor, Conditioning], Tensor]


class Contender(NamedTuple):
    step: Callable[[], Tensor]  # returns the loss or the guided velocity
    held: Callable[[], list[Tensor]]  # between steps
    once_a_video: Callable[[], object] | None = None


@dataclass(frozen=True)
class Task:
    """Random weights and latents, and three drawn dancers' skeletons."""

    backbone: Backbone
    config: TrainConfig
    device: torch.device
    weights: dict[str, Tensor]
    lora: dict[str, Tensor]
    batch: Batch
    unwanted: Conditioning

    @classmethod
    def draw(cls, backbone: Backbone, config: TrainConfig, device: torch.device) -> "Task":
        torch.manual_seed(0)
        outline = CoDanceModel.on_meta_device(backbone, config.model, getattr(torch, config.precision))
        weights, lora = {}, {}
        for key, weight in outline.transformer.named_parameters():
            values = torch.randn(weight.shape, device=device) / weight[0].numel() ** 0.5
            if weight.requires_grad:
                lora[key.replace(".default", "")] = values * UPDATE_SIZE**0.5
            else:
                weights[key.replace(".base_layer", "")] = values.to(weight.dtype)

        frames, size, dit = config.data.frames, Size(config.data.height, config.data.width), backbone.transformer_config
        rng, small = np.random.default_rng(0), Size(size.height // 4, size.width // 4)
        scene, fit = draw_scene(rng, Dance.random(rng, frames, FPS), small, DANCERS), Fit(small, size)
        image_tokens = torch.randn(CLIP_TOKENS, dit["image_dim"] or 0)
        reference = Reference(torch.randn(backbone.reference_shape(frames, size)), image_tokens)
        conditioner = Conditioner(config.model, backbone.geometry).eval()
        wanted, unwanted = (
            conditioner(text, reference, scene.poses.fitted(fit), fit.mask(scene.mask), drop)
            for text, drop in zip(torch.randn(2, PROMPT_TOKENS, dit["text_dim"]), [(), ["pose"]], strict=True)
        )
        clip: Any = SimpleNamespace(cut=SimpleNamespace(task="animation", clip=SimpleNamespace(folder="random")))
        latents, noise = torch.randn(2, 1, *backbone.geometry.latent_shape(frames, size))
        batch = Batch([SampleSpec(clip, 0, 0, 1, QUANTILE)], latents, noise, wanted)
        return cls(backbone, config, device, weights, lora, batch, unwanted)

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.config.precision)

    @property
    def sigma(self) -> Tensor:
        return shifted(torch.tensor([QUANTILE], device=self.device), self.config.loss.shift)

    def transformer(self, shared: bool) -> WanTransformer3DModel:
        """Frozen weights are shared between contenders, unless one is going to change them."""
        transformer = empty_transformer(self.backbone, self.dtype)
        transformer.load_state_dict({k: w if shared else w.clone() for k, w in self.weights.items()}, assign=True)
        transformer.rope.to(self.device)
        return transformer.requires_grad_(False)


def codance(task: Task, trains: bool) -> Contender:
    config, lora = task.config, {f"transformer.{key}": weight for key, weight in task.lora.items()}
    shape = config.model if trains else config.model.model_copy(update={"lora": LoraSettings(rank=0)})
    model = CoDanceModel(task.transformer(shared=trains), task.backbone, shape).to(task.device).train(trains)
    model.set_up(config.compile, config.kept_bytes if trains else None)
    if trains:
        set_weights(model, model.trainable() | lora)
        engine = TorchEngine(model, config, Ranks())

        def train() -> Tensor:
            with stoppable(model.transformer, Ranks()):
                loss = config.loss.model_copy(update={"weighting": "uniform"})
                return torch.tensor(take_step(engine, [task.batch], loss, Ranks(), 1, config.optimizer.lr)["loss"])

        return Contender(train, partial(_held, model, engine.adamw))

    settings: Any = SimpleNamespace(model=config.model)
    apply_loras(model.transformer, Adapter(settings, lora).updates())
    noisy, timestep = task.batch.noise.to(task.device), TIMESTEPS * task.sigma

    @torch.no_grad()
    def encode() -> list:
        return [model.encode(each.to(task.device)) for each in (task.batch.conditioning, task.unwanted)]

    features = encode()

    @torch.no_grad()
    def sample() -> Tensor:
        wanted, unwanted = (model.velocity(noisy, timestep, each) for each in features)
        return unwanted.lerp(wanted, config.sampling.guidance_scale)

    return Contender(sample, partial(_held, model), encode)


def diffusers(task: Task, trains: bool, compiled: bool = False) -> Contender:
    model = task.transformer(shared=trains)
    model.add_adapter(lora_config(task.config.model.lora))
    model.load_state_dict({re.sub("(lora_.)", r"\1.default", key): w for key, w in task.lora.items()}, strict=False)
    if trains:
        model.enable_gradient_checkpointing()
    else:
        model.fuse_lora()
        model.unload_lora()
    if compiled:
        model.compile_repeated_blocks(fullgraph=True)

    def velocity(noisy: Tensor, timestep: Tensor, given: Conditioning) -> Tensor:
        if not task.backbone.is_image_to_video:
            return model(noisy, timestep, given.text).sample
        return model(torch.cat([noisy, given.reference], dim=1), timestep, given.text, given.image_tokens).sample

    return _peer(task, model, velocity, trains)


def diffsynth(task: Task, trains: bool) -> Contender:
    from diffsynth.models.wan_video_dit import WanModel, set_to_torch_norm
    from diffsynth.pipelines.wan_video import model_fn_wan_video

    dit, has_image = task.backbone.transformer_config, task.backbone.is_image_to_video
    sizes = [
        dit[key] for key in ("in_channels", "ffn_dim", "out_channels", "text_dim", "freq_dim", "eps", "patch_size")
    ]
    with init_empty_weights(include_buffers=False):
        model = WanModel(task.backbone.width, *sizes, dit["num_attention_heads"], dit["num_layers"], has_image)
    names = convert_wan_transformer_to_diffusers({key: key for key in model.state_dict()})
    weights = {names[key]: weight.to(task.dtype, copy=not trains) for key, weight in task.weights.items()}
    model.load_state_dict(weights, assign=True)
    set_to_torch_norm([model])

    lora = {}
    for key, weight in task.lora.items():
        layer, part, _ = key.rsplit(".", 2)
        lora[names[f"{layer}.weight"].removesuffix(".weight"), part] = weight
    layers, rank = sorted({layer for layer, _ in lora}), task.config.model.lora.rank
    if trains:
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=layers), model)
        model.load_state_dict({f"{layer}.{part}.default.weight": w for (layer, part), w in lora.items()}, strict=False)
    else:
        for layer in layers:
            weights[f"{layer}.weight"] += lora[layer, "lora_B"] @ lora[layer, "lora_A"]

    def velocity(noisy: Tensor, timestep: Tensor, given: Conditioning) -> Tensor:
        image = {"y": given.reference, "clip_feature": given.image_tokens} if has_image else {}
        inputs = {"latents": noisy, "timestep": timestep.to(noisy.dtype), "context": given.text}
        return model_fn_wan_video(model, **inputs, **image, use_gradient_checkpointing=trains)

    return _peer(task, model, velocity, trains)


def _peer(task: Task, model: nn.Module, velocity: Velocity, trains: bool) -> Contender:
    """Its inputs wait on the device, and its LoRA is in the backbone's precision, as in its own examples."""

    def ready(given: Conditioning) -> Conditioning:
        names = ("text", "reference", "image_tokens")
        return replace(given, **{name: getattr(given, name).to(task.device, task.dtype) for name in names})

    wanted, unwanted = ready(task.batch.conditioning), ready(task.unwanted)
    latents, noise, sigma = task.batch.latents.to(task.device), task.batch.noise.to(task.device), task.sigma

    @torch.no_grad()
    def sample() -> Tensor:
        first, second = (velocity(noise.to(task.dtype), TIMESTEPS * sigma, each).float() for each in (wanted, unwanted))
        return second.lerp(first, task.config.sampling.guidance_scale)

    if not trains:
        return Contender(sample, partial(_held, model))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    adamw = torch.optim.AdamW(trained, task.config.optimizer.lr)

    def train() -> Tensor:
        predicted = velocity(latents.lerp(noise, sigma).to(task.dtype), TIMESTEPS * sigma, wanted)
        (loss := nn.functional.mse_loss(predicted.float(), noise - latents)).backward()
        nn.utils.clip_grad_norm_(trained, task.config.optimizer.max_grad_norm)
        adamw.step()
        adamw.zero_grad()
        return loss.detach()

    return Contender(train, partial(_held, model, adamw))


def _held(model: nn.Module, adamw: torch.optim.AdamW | None = None) -> list[Tensor]:
    moments = [tensor for state in (adamw.state.values() if adamw else ()) for tensor in state.values()]
    return [*model.parameters(), *model.buffers(), *moments]
