"""Wan's original folder and ComfyUI's single files. Both have a file or a few for each model, under Wan's own names."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from codance.core.errors import CodanceError, ModelUnavailable
from codance.core.files import list_folder
from codance.core.hub import loading, locate
from codance.core.hub_names import UMT5
from codance.wan.layouts.diffusers_folder import INDEX
from codance.wan.layouts.inferred_configs import SCHEDULER, infer_config
from codance.wan.layouts.renaming import Tensors, renamed
from codance.wan.layouts.tensors import is_safetensors, list_tensors

logger = logging.getLogger(__name__)

DIT_FILES = "diffusion_pytorch_model*.safetensors"  # in Wan's folder
WAN_2_2_NAME = re.compile(r"wan[ _-]?2[._]2|(high|low)[ _-]?noise", re.IGNORECASE)
USUAL_NAME = re.compile(
    r"wan_?2[._]1_vae(_(fp32|bf16))?\.|umt5[_-]xxl|clip_vision_h\.|models_(t5|clip)_", re.IGNORECASE
)
# For each part: what it is called, and ComfyUI's folders for it, which lie beside that of the DiT.
COMPANIONS = {
    "vae": ("Wan2.1's VAE", ["vae"]),
    "text_encoder": ("umT5", ["text_encoders", "clip"]),
    "image_encoder": ("CLIP ViT-H", ["clip_vision"]),
}
MAX_LEVELS = 2  # users sort ComfyUI's models into subfolders, so its root may be so far above a DiT's own folder


class LooseFiles:
    """A DiT's files, and the other models that fit it, which are found by their content in the folders nearby."""

    def __init__(self, name: str, dit_files: list[Path]) -> None:
        self.name, self.folder = name, dit_files[0].parent
        self._found = {"transformer": renamed("transformer", list_tensors(dit_files))}

    @classmethod
    def open(cls, name: str, path: Path) -> Self:
        """`path` is Wan's folder, or the single file of a DiT."""
        if path.suffix.lower() == ".gguf":
            raise CodanceError(f"{name}: GGUF is not supported; use the model's .safetensors file")
        # Wan2.2's 14B experts have the shapes of Wan2.1's DiT, so only their names tell them apart.
        if WAN_2_2_NAME.search(path.name) or (path / "high_noise_model").is_dir():
            raise CodanceError(f"{name}: this is Wan2.2, and only Wan2.1 is supported")
        if path.is_file() and not is_safetensors(path):
            raise CodanceError(f"{name}: not a .safetensors file; give a model's folder, or ComfyUI's file of its DiT")
        if (path.parent / INDEX).is_file() or (path.is_file() and path.with_name("encoders.safetensors").exists()):
            raise CodanceError(f"{name}: only a part of a model; give the folder {path.parent}")
        files = [path] if path.is_file() else sorted(path.glob(DIT_FILES))
        if not files:
            raise CodanceError(f"{name}: not a Wan model, as it has neither model_index.json nor {DIT_FILES}")
        return cls(name, files)

    def tokenizer(self) -> Any:
        """That in Wan's folder. ComfyUI has none that transformers reads, so it then comes from the hub."""
        from transformers import AutoTokenizer

        own = self.folder / UMT5
        folder = own if own.is_dir() else locate(UMT5, ["tokenizer*", "special_tokens_map.json", "spiece.model"])
        with loading(folder):
            return AutoTokenizer.from_pretrained(folder, tokenizer_type="t5")

    def image_processor(self) -> Any:
        """Wan squeezes the whole picture into CLIP's square."""
        from transformers import CLIPImageProcessor

        side = self.config("image_encoder")["image_size"]
        return CLIPImageProcessor(size={"height": side, "width": side}, do_center_crop=False)

    def settings(self, part: str) -> object:
        """For a fingerprint: what, besides its weights, decides the output of `part`."""
        return self.config(part)

    def config(self, part: str) -> dict[str, Any]:
        """The config of `part`, such as `vae` or `scheduler`."""
        if part == "scheduler":
            return dict(SCHEDULER)
        try:
            return infer_config(part, self.tensors(part))
        except KeyError as error:
            raise CodanceError(f"{self.name}: not a whole Wan {part}, as it has no tensor {error}") from error

    def tensors(self, part: str) -> Tensors:
        """The tensors of `part`, by diffusers' keys."""
        if part not in self._found:
            self._found[part] = self._find(part)
        return self._found[part]

    def _find(self, part: str) -> Tensors:
        """Other models share Wan's VAE's shapes, so a file's name counts first. Then the largest is most precise."""
        what, folders = COMPANIONS[part]
        files = filter(Path.is_file, self._files_near(part))
        unreadable = None
        for file in sorted(files, key=lambda file: (not USUAL_NAME.match(file.name), -file.stat().st_size)):
            try:
                tensors = renamed(part, list_tensors([file]))
            except ModelUnavailable as error:  # it may be any other model's, so it stops nothing yet
                unreadable = unreadable or error
                continue
            if self._fits(part, tensors):
                logger.info("Using %s as %s", file, what)
                return tensors
        absent = f"{self.name}: {what} is neither in its folder nor in a folder {folders[0]}/ beside that"
        raise CodanceError(f"{absent}; {unreadable}" if unreadable else absent)

    def _files_near(self, part: str) -> Iterator[Path]:
        """Safetensors files, and the torch files that Wan's own folder has."""
        siblings = [root / name for root in self.folder.parents[:MAX_LEVELS] for name in COMPANIONS[part][1]]
        for folder in siblings:
            yield from filter(is_safetensors, folder.rglob("*"))
        for file in list_folder(self.folder):
            if is_safetensors(file) or re.fullmatch(r"(Wan2\.1_VAE|models_(t5|clip)_.*)\.pth", file.name):
                yield file

    def _fits(self, part: str, tensors: Tensors) -> bool:
        """Whether `tensors` are the model that this DiT needs as `part`."""
        try:
            config, dit = infer_config(part, tensors), self.config("transformer")
        except (KeyError, ValueError):
            return False
        if part == "vae":
            return (
                config["z_dim"] == dit["out_channels"] and "decoder.up_blocks.0.upsamplers.0.time_conv.bias" in tensors
            )
        if part == "image_encoder":
            return config["hidden_size"] == dit["image_dim"]
        # T5-XXL has the same width, but a position bias only in its first block.
        last_bias = f"encoder.block.{config['num_layers'] - 1}.layer.0.SelfAttention.relative_attention_bias.weight"
        return config["d_model"] == dit["text_dim"] and last_bias in tensors
