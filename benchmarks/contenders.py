"""The same LoRA training step and the same guided sampling step, in codance and in its peers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from accelerate import init_empty_weights
from dancers import Dancers
from diffusers import WanTransformer3DModel
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn

from codance.distributed.ranks import Ranks
from codance.media.canvas import Size
from codance.model.adapter import Adapter, set_weights
from codance.model.conditioning import Conditioner, Conditioning, Region
from codance.model.config import LoraSettings
from codance.model.flow import TIMESTEPS, shift_sigmas
from codance.model.network import CoDanceModel, VideoFeatures, WindowFeatures, lora_config
from codance.model.sampling import Guidance, classifier_free_guidance
from codance.train.config import TrainConfig
from codance.train.data.batches import Batch
from codance.train.engines import TorchEngine, training_optimizations
from codance.train.objective import FlowMatching
from codance.train.step import train_step
from codance.train.stopping import stoppable
from codance.wan.backbone import CLIP_TOKENS, Backbone
from codance.wan.dit import WanDiT
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.vae import Reference

PROMPT_TOKENS, QUANTILE = 20, 0.5
UPDATE_SIZE = 0.01  # of the weights: too small for codance to merge in bfloat16

Velocity = Callable[[Tensor, Tensor, Conditioning], Tensor]


class Contender(NamedTuple):
    step: Callable[[], Tensor]  # returns the loss or the guided velocity
    held: Callable[[], list[Tensor]]  # between steps
    once_a_video: Callable[[], object] | None = None


@dataclass(frozen=True)
class Task:
    """Random weights and latents, and some dancers' skeletons."""

    backbone: Backbone
    config: TrainConfig
    device: torch.device
    weights: dict[str, Tensor]
    lora: dict[str, Tensor]
    batch: Batch
    uncond: Conditioning
    dancers: Dancers

    @classmethod
    def draw(
        cls, backbone: Backbone, config: TrainConfig, device: torch.device, dancers: Dancers | None = None
    ) -> "Task":
        torch.manual_seed(0)
        shapes = CoDanceModel.on_meta_device(backbone, config.model, getattr(torch, config.precision))
        weights, lora = {}, {}
        for key, weight in shapes.transformer.named_parameters():
            values = torch.randn(weight.shape, device=device) / weight[0].numel() ** 0.5
            if weight.requires_grad:
                lora[key.replace(".default", "")] = values * UPDATE_SIZE**0.5
            else:
                weights[key.replace(".base_layer", "")] = values.to(weight.dtype)

        frames, size, dit = config.data.frames, Size(config.data.height, config.data.width), backbone.transformer_config
        dancers = dancers or Dancers.draw(frames, size, backbone.geometry)
        image_tokens = torch.randn(CLIP_TOKENS, dit["image_dim"] or 0)
        reference = Reference(torch.randn(backbone.reference_shape(frames, size)), image_tokens)
        conditioner = Conditioner(config.model, backbone.geometry).eval()
        cond, uncond = (
            conditioner(text, reference, dancers.poses, dancers.labels, drop)
            for text, drop in zip(torch.randn(2, PROMPT_TOKENS, dit["text_dim"]), [(), ["pose"]], strict=True)
        )
        latents, noise = torch.randn(2, 1, *backbone.geometry.latent_shape(frames, size))
        batch = Batch(latents, noise, torch.tensor([QUANTILE]), cond, torch.ones(1), ["animation"], ["random"], [0])
        return cls(backbone, config, device, weights, lora, batch, uncond, dancers)

    def on_region(self, region: Region) -> "Task":
        """The same task, for the tokens of `region` alone."""
        conditioner, dancers = Conditioner(self.config.model, self.backbone.geometry).eval(), self.dancers

        def limited(given: Conditioning, drop: list) -> Conditioning:
            text, reference = given.text[0, :PROMPT_TOKENS], Reference(given.reference[0], given.image_tokens[0])
            return conditioner(text, reference, dancers.poses, dancers.labels, drop, region=region)

        batch = replace(self.batch, conditioning=limited(self.batch.conditioning, []))
        return replace(self, batch=batch, uncond=limited(self.uncond, ["pose"]))

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.config.precision)

    @property
    def sigma(self) -> Tensor:
        return shift_sigmas(torch.tensor([QUANTILE], device=self.device), self.config.loss.shift)

    @property
    def adapter(self) -> Adapter:
        settings: Any = SimpleNamespace(model=self.config.model)
        return Adapter(settings, {f"transformer.{key}": weight for key, weight in self.lora.items()})

    def transformer(self, shared: bool, stock: bool = False) -> Any:
        """Our DiT or diffusers'. Frozen weights are shared between contenders, unless one is going to change them."""
        with init_empty_weights(include_buffers=False):
            transformer = (WanTransformer3DModel if stock else WanDiT).from_config(self.backbone.transformer_config)
        transformer.load_state_dict({k: w if shared else w.clone() for k, w in self.weights.items()}, assign=True)
        transformer.rope.to(self.device)
        return transformer.eval().requires_grad_(False)


def codance(task: Task, trains: bool) -> Contender:
    """The product's own training step, or its sampler's guided step."""
    return _training(task) if trains else _sampling(task)


def _training(task: Task) -> Contender:
    config = task.config
    model = CoDanceModel(task.transformer(shared=True), task.backbone, config.model).to(task.device).train()
    set_weights(model, model.trainable() | task.adapter.weights)
    optimize(model.transformer, training_optimizations(config, is_launched=False))
    engine = TorchEngine(model, config, Ranks())
    objective = FlowMatching(config.loss.model_copy(update={"weighting": "uniform"}))

    def train() -> Tensor:
        with stoppable(model.transformer, Ranks()):
            return torch.tensor(train_step(engine, objective, [task.batch], config.optimizer.lr, Ranks(), 1)["loss"])

    return Contender(train, partial(_held, model, engine.adamw))


def _sampling(task: Task) -> Contender:
    config = task.config
    without_lora = config.model.model_copy(update={"lora": LoraSettings(rank=0)})
    model = CoDanceModel(task.transformer(shared=False), task.backbone, without_lora).to(task.device).eval()
    options = Optimizations(loras=task.adapter.lora_deltas(), inference_only=True, compile=config.compile)
    optimize(model.transformer, options)
    noisy, timestep = task.batch.noise.to(task.device), TIMESTEPS * task.sigma

    @torch.no_grad()
    def encode() -> list[tuple[VideoFeatures, WindowFeatures]]:
        on_device = [each.to(task.device) for each in (task.batch.conditioning, task.uncond)]
        return [(model.encode_video(each), model.encode_window(each)) for each in on_device]

    cond, uncond = encode()

    @torch.no_grad()
    def sample() -> Tensor:
        guidance = Guidance(config.sampling.guidance_scale)
        return classifier_free_guidance(lambda given: model.velocity(noisy, timestep, *given), cond, uncond, guidance)

    return Contender(sample, partial(_held, model), encode)


def diffusers(task: Task, trains: bool, compiled: bool = False) -> Contender:
    model = task.transformer(shared=trains, stock=True)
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

    cond, uncond = ready(task.batch.conditioning), ready(task.uncond)
    latents, noise, sigma = task.batch.latents.to(task.device), task.batch.noise.to(task.device), task.sigma

    @torch.no_grad()
    def sample() -> Tensor:
        first, second = (velocity(noise.to(task.dtype), TIMESTEPS * sigma, each).float() for each in (cond, uncond))
        return second.lerp(first, task.config.sampling.guidance_scale)

    if not trains:
        return Contender(sample, partial(_held, model))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    adamw = torch.optim.AdamW(trained, task.config.optimizer.lr)

    def train() -> Tensor:
        predicted = velocity(latents.lerp(noise, sigma).to(task.dtype), TIMESTEPS * sigma, cond)
        (loss := nn.functional.mse_loss(predicted.float(), noise - latents)).backward()
        nn.utils.clip_grad_norm_(trained, task.config.optimizer.max_grad_norm)
        adamw.step()
        adamw.zero_grad()
        return loss.detach()

    return Contender(train, partial(_held, model, adamw))


def _held(model: nn.Module, adamw: torch.optim.AdamW | None = None) -> list[Tensor]:
    moments = [tensor for state in (adamw.state.values() if adamw else ()) for tensor in state.values()]
    return [*model.parameters(), *model.buffers(), *moments]
