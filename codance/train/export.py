"""An adapter as a folder that can be shared: its weights, a config with no local path, and a model card."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import ModelCardData

from codance.core.errors import CodanceError
from codance.core.files import check_writable_folder, real_path, write_text
from codance.core.hub import is_hub_name, shipped
from codance.core.hub_names import WAN
from codance.core.ownership import ADVICE, NotOurs, claim_beside
from codance.model.adapter import Adapter
from codance.model.adapter_config import CONFIG
from codance.train.history import BEST_RECORD, HELD_OUT, MIN_GAIN, SAMPLED_ADAPTERS, History
from codance.train.kept_adapters import choose_adapter, run_of, step_of, with_run_settings

logger = logging.getLogger(__name__)

CARD = "README.md"
UNPUBLISHED = "unpublished-backbone"
# The training keys that go on the card. Each is a number or a choice, so none can hold a path or a name.
SHOWN_KEYS = re.compile(
    r"batch_size|seed|precision|data\.(p_\w+|composed|different_dances)|(optimizer|loss|unbind)\..*"
)


def export_adapter(source: Path, out: Path, base_model: str | None = None, licence: str | None = None) -> Path:
    """Export a run's best adapter, or else its finished one; or any adapter. Returns the folder that was taken.

    Args:
        source: A run, or the folder of an adapter or a checkpoint.
        out: The folder to write. An earlier export there is replaced, unless it has been changed.
        base_model: The backbone's hub name. By default, the one that the adapter records or that its path ends in.
        licence: The hub's identifier. By default, that of the backbone.
    """
    if base_model and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", base_model):
        raise CodanceError(f"--base-model {base_model}: expected a hub name, as in {WAN[0]}")
    if licence and not re.fullmatch(r"[\w.+-]+", licence):
        raise CodanceError(f"--license {licence}: expected one of the hub's identifiers, as in cc-by-4.0")
    folder = choose_adapter(source)
    adapter = Adapter.read(folder)
    if adapter.is_stock:
        raise CodanceError(f"{source}: is a backbone, and no adapter")
    config = with_run_settings(adapter.config, folder)
    name = base_model or _public_name(config.backbone.name)
    if name == UNPUBLISHED:
        logger.warning("The backbone is a local copy, so users will need --backbone; --base-model gives its hub name")
    config = config.model_copy(update={"backbone": config.backbone.model_copy(update={"name": name})})

    is_shipped = shipped("backbones", name) is not None
    is_apache = (is_shipped or name in WAN) and not config.reference_pose
    metadata = ModelCardData(
        base_model=None if is_shipped or name == UNPUBLISHED else name,
        license=(licence or ("apache-2.0" if is_apache else "other")).lower(),
        library_name="codance",
        pipeline_tag="image-to-video",
        tags=["codance", "lora", "character-animation"],
    )
    templates = jinja2.Environment(loader=jinja2.PackageLoader("codance", "templates"), trim_blocks=True)
    card = templates.get_template("model_card.md").render(
        metadata=metadata,
        config=config,
        is_shipped=is_shipped,
        is_published=name != UNPUBLISHED,
        training=_training_facts(folder),
    )
    check_writable_folder(out)
    out = real_path(out)
    if (out / CONFIG).exists() and not (out / CARD).exists():  # codance wrote a run's adapters too
        raise NotOurs(f"{out}: holds an adapter that is no export, so it is kept; {ADVICE}")
    with claim_beside(out.with_name(f"{out.name}.export")) as output, output.writing(out) as partial:
        replace(adapter, config=config).write(partial)
        write_text(partial / CARD, card + "\n")
    return folder


def _public_name(name: str) -> str:
    """A backbone's name without any local path. A download is recognised by the name of its folder."""
    if shipped("backbones", name) or name in WAN or (not Path(name).is_absolute() and is_hub_name(name)):
        return name
    folders = {part.lower().removeprefix("models--wan-ai--").removesuffix("-diffusers") for part in Path(name).parts}
    return next((each for each in WAN if Path(each).name.lower().removesuffix("-diffusers") in folders), UNPUBLISHED)


def _training_facts(adapter: Path) -> dict[str, Any]:
    """How an adapter was trained, if it still lies in its run."""
    adapter = adapter.resolve()
    run = run_of(adapter)
    if run is None:
        return {}
    history = History.read(run)
    step = step_of(adapter, history)
    facts: dict[str, Any] = {"steps": step}
    losses = dict(history.curves[HELD_OUT].tolist()) if HELD_OUT in history.curves else {}
    is_raw = (adapter / BEST_RECORD).is_file() or adapter.parent.name == SAMPLED_ADAPTERS
    is_averaged = history.settings.get("optimizer.ema") and not is_raw
    if 0 in losses and step in losses and not is_averaged:  # it was the raw weights that were measured
        facts["held-out loss"] = f"{losses[step]:.4g}, from {losses[0]:.4g} at the start"
        if losses[step] > (1 - MIN_GAIN) * losses[0]:
            logger.warning("This adapter is no better than the start of its run: %s", facts["held-out loss"])
    return facts | {key: value for key, value in history.settings.items() if SHOWN_KEYS.fullmatch(key)}
