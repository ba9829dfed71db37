"""Training an adapter. Start at `trainer.py`; `docs/extending.md` shows a custom loss and a callback."""

from typing import TYPE_CHECKING

from codance.core.exports import lazy_exports

if TYPE_CHECKING:
    from codance.train.config import TrainConfig
    from codance.train.data.batches import Batch
    from codance.train.objective import FlowMatching, Prediction
    from codance.train.plan import plan_run
    from codance.train.trainer import Callback, Trainer, train

__all__ = ["Batch", "Callback", "FlowMatching", "Prediction", "TrainConfig", "Trainer", "plan_run", "train"]
__getattr__ = lazy_exports(
    Batch="codance.train.data.batches",
    Callback="codance.train.trainer",
    FlowMatching="codance.train.objective",
    Prediction="codance.train.objective",
    TrainConfig="codance.train.config",
    Trainer="codance.train.trainer",
    plan_run="codance.train.plan",
    train="codance.train.trainer",
)
