"""The adapters that a run keeps, checked against its log and its config as they now are."""

import logging
import re
from pathlib import Path

from codance.core.fingerprint import checksum
from codance.core.ownership import OutputFolder
from codance.model.adapter_config import CONFIG, AdapterConfig
from codance.model.config import SamplingConfig
from codance.train.checkpoints import RECORD, CheckpointRecord, is_checkpoint
from codance.train.config import RUN_CONFIG, RUN_LOG, read_yaml
from codance.train.history import ADAPTER, BEST, BEST_RECORD, HELD_OUT, SAMPLED_ADAPTERS, BestRecord, History

logger = logging.getLogger(__name__)

STEP_NAME = re.compile(r"step-(\d+)")


def run_of(adapter: Path) -> Path | None:
    """Return the run that an adapter's folder lies in, if any."""
    runs = adapter.resolve().parents[:2]
    return next((run for run in runs if (run / RUN_LOG).is_file() and (run / RUN_CONFIG).is_file()), None)


def step_of(adapter: Path, history: History) -> int:
    """Return how many steps of its run an adapter has had."""
    if (adapter / BEST_RECORD).is_file():
        return BestRecord.read(adapter / BEST_RECORD).step
    numbered = STEP_NAME.fullmatch(adapter.name)
    return int(numbered[1]) if numbered else history.step


def choose_adapter(source: Path) -> Path:
    """Return a run's best adapter, or else its finished one. Anything but a run is returned as it is.

    If the log has a better step than that of `best/`, the choice is the best of those whose weights the run has kept.
    """
    best = source / BEST
    if not (best / CONFIG).is_file():
        return source / ADAPTER if (source / ADAPTER).is_dir() else source
    if run_of(best) != source.resolve() or not (best / BEST_RECORD).is_file():
        return best
    history, record = History.read(source), BestRecord.read(best / BEST_RECORD)
    curve = history.curves[HELD_OUT].tolist() if HELD_OUT in history.curves else []
    better = {int(step): loss for step, loss in curve if step > 0 and loss < record.held_out_loss}
    if not better:
        return best

    # Those that made samples come first, as they never hold an average of the weights that were measured.
    kept = [*source.glob(f"{SAMPLED_ADAPTERS}/step-*"), *source.glob(ADAPTER), *source.glob("checkpoints/step-*")]
    kept = [each for each in kept if (each / CONFIG).is_file() and step_of(each, history) in better]
    chosen = min(kept, key=lambda each: better[step_of(each, history)], default=best)
    message = "%s is of step %d, but step %d had the lowest held-out loss; the best adapter that was kept is %s"
    logger.warning(message, best, record.step, min(better, key=better.__getitem__), chosen)
    return chosen


def with_run_settings(config: AdapterConfig, adapter: Path) -> AdapterConfig:
    """Return an adapter's config with its run's `sampling`, which may have changed since the adapter was written.

    An adapter that the user has edited keeps its own.
    """
    run = run_of(adapter)
    if run is None:
        return config
    settings = read_yaml(run / RUN_CONFIG).items()
    values = {key.removeprefix("sampling."): value for key, value in settings if key.startswith("sampling.")}
    sampling = SamplingConfig.from_flat(values, run / RUN_CONFIG)
    if sampling == config.sampling:
        return config
    keys = ", ".join(f"sampling.{key}" for key, value in sampling if value != getattr(config.sampling, key))
    if _is_edited(adapter.resolve(), run):
        logger.warning("%s has been changed, so it keeps its own %s, and not its run's", adapter, keys)
        return config
    logger.info("Taking %s from %s", keys, run / RUN_CONFIG)
    return config.model_copy(update={"sampling": sampling})


def _is_edited(adapter: Path, run: Path) -> bool:
    """Whether an adapter whose settings differ from its run's has been given them by the user."""
    output = OutputFolder(run)
    if adapter.name == ADAPTER:  # it was written with the run's last settings, so one of the two has been edited
        return output.is_ours(run / RUN_CONFIG)
    if is_checkpoint(adapter):
        return CheckpointRecord.read(adapter / RECORD).checksums.get(CONFIG) not in (None, checksum(adapter / CONFIG))
    return output.has_record(adapter) and not output.is_intact(adapter)
