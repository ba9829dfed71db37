"""Users' YAML, within limits."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, AliasEvent, CollectionEndEvent, CollectionStartEvent, YAMLError

from codance.core.errors import CodanceError
from codance.core.files import read_text

MAX_YAML_CHARACTERS, MAX_YAML_DEPTH = 100_000, 8


def read_mapping(path: Path) -> dict[str, Any]:
    values = parse_yaml(read_text(path).replace("\N{NO-BREAK SPACE}", " "), path)
    if not isinstance(values, dict):
        raise CodanceError(f"{path}: expected lines of `key: value`")
    return values


def parse_yaml(text: str, origin: object) -> Any:
    yaml = YAML(typ="safe", pure=True)
    try:
        if len(text) > MAX_YAML_CHARACTERS:
            raise CodanceError(f"{origin}: larger than the limit of {MAX_YAML_CHARACTERS:,} characters")
        depth = 0
        for event in yaml.parse(text):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            # A few aliases can unfold into billions of values, and settings have no use for them.
            if isinstance(event, AliasEvent) or depth > MAX_YAML_DEPTH:
                raise CodanceError(f"{origin}: YAML aliases (*name) and nesting past {MAX_YAML_DEPTH} are refused")
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        line = f"line {mark.line + 1}: " if (mark := getattr(error, "problem_mark", None)) else ""
        raise CodanceError(f"{origin}: not valid YAML: {line}{getattr(error, 'problem', 'unreadable')}") from error
