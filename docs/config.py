"""Writes `config.md` from the config classes."""

import json
from pathlib import Path

from codance.train.config import TrainConfig

INTRODUCTION = """# Config keys

Give them as `key=value`, or in a YAML file, nested or dotted. An unknown key is an error. A file may have up to 100,000
characters and no YAML aliases. The defaults are the `nano` [preset](training.md#presets).

| key | default | |
|---|---|---|
"""


def page() -> str:
    defaults = TrainConfig().flat()
    rows = (
        f"| `{key}` | `{json.dumps(defaults[key])}` | {field.description} |\n" for key, field in TrainConfig.leaves()
    )
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
