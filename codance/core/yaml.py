"""Users' YAML, within limits."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, SafeConstructor, ScalarNode, YAMLError, events

from codance.core.errors import CodanceError
from codance.core.files import read_text

MAX_YAML_CHARACTERS, MAX_YAML_DEPTH = 100_000, 8


class _Constructor(SafeConstructor):
    """Leaves a number such as 10.000 as text, so that a key for a whole number does not silently take it for 10."""

    def _float_or_text(self, node: ScalarNode) -> float | str:
        if re.fullmatch(r"[1-9]\d{0,2}\.000", node.value):
            return node.value
        return self.construct_yaml_float(node)


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor._float_or_text)


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML file of `key: value` lines."""
    values = parse_yaml(read_text(path).replace("\N{NO-BREAK SPACE}", " "), path)
    if not isinstance(values, dict):
        raise CodanceError(f"{path}: expected lines of `key: value`")
    return values


def parse_yaml(text: str, origin: object) -> Any:
    """Parse YAML into plain values. Any fault raises a `CodanceError` that starts with `origin`."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise CodanceError(f"{origin}: larger than the limit of {MAX_YAML_CHARACTERS:,} characters")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        _check_structure(yaml, text, origin)
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f"line {mark.line + 1}: " if mark else ""
        raise CodanceError(f"{origin}: not valid YAML: {line}{getattr(error, 'problem', 'unreadable')}") from error


def _check_structure(yaml: YAML, text: str, origin: object) -> None:
    """Refuse aliases and deep nesting, before any value is built."""
    depth = 0
    for event in yaml.parse(text):
        if isinstance(event, events.CollectionStartEvent):
            depth += 1
        elif isinstance(event, events.CollectionEndEvent):
            depth -= 1
        # A few aliases can unfold into billions of values, and settings have no use for them.
        if isinstance(event, events.AliasEvent) or depth > MAX_YAML_DEPTH:
            raise CodanceError(f"{origin}: YAML aliases (*name) and nesting past {MAX_YAML_DEPTH} are refused")
