"""Writes `config.md` from the config classes."""

import json
from pathlib import Path

from codance.core.schema import Schema
from codance.infer import ZeroShotSettings
from codance.train.config import TrainConfig

INTRODUCTION = """# Config keys

Give them as `key=value`, or in a YAML file, nested or dotted. An unknown key is an error. A file may have up to 100,000
characters and no YAML aliases. The defaults are the `nano` [preset](training.md#presets).
"""
ZERO_SHOT = """
## Zero-shot settings

For [`codance zero-shot`](zero-shot.md#settings).
"""


def table(defaults: Schema) -> str:
    values = defaults.flat()
    rows = (f"| `{key}` | `{json.dumps(values[key])}` | {field.description} |\n" for key, field in defaults.leaves())
    return "\n| key | default | |\n|---|---|---|\n" + "".join(rows)


def page() -> str:
    return INTRODUCTION + table(TrainConfig()) + ZERO_SHOT + table(ZeroShotSettings())


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
