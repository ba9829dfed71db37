"""Typed settings and records, whose faults read as one line."""

import difflib
import json
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from codance.core.errors import CodanceError, FromLaterRelease
from codance.core.files import read_text, write_text
from codance.core.yaml import parse_yaml


def _expand_home(path: object) -> object:
    if path == "":
        raise ValueError("give a path, or null for none")
    return os.path.expanduser(path) if isinstance(path, str | Path) else path  # noqa: PTH111 (it never raises)


def _one_or_several(value: object) -> str:
    return "list" if isinstance(value, list | tuple) else "path"


UserPath = Annotated[Path, BeforeValidator(_expand_home)]
UserPaths = Annotated[
    Annotated[UserPath, Tag("path")] | Annotated[tuple[UserPath, ...], Tag("list")], Discriminator(_one_or_several)
]

USE_A_POINT = "write decimals with a point, as in 0.5"
# Our words for some of pydantic's error types.
REASONS = {
    "tuple_type": "expected a list, as in [a, b]",
    "model_type": "is a section; name a key in it, after a dot",
    "string_type": "expected text; put it in quotes",
    "path_type": "expected a path; put it in quotes",
}
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


class Schema(BaseModel):
    """Immutable, typed settings. Keys and choices are read in any letter case, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        # YAML reads {height: 0,67} as a height of 0, and then a key called 67.
        if any(str(key)[:1].isdecimal() for key in values):
            raise ValueError(f"a number stands as a key, as inside {{ }} a comma ends a value; {USE_A_POINT}")
        lowered = {str(key).lower(): value for key, value in values.items()}
        if len(lowered) < len(values):
            raise ValueError("a key is given twice, in different letter case")
        return lowered

    @field_validator("*", mode="before")
    @classmethod
    def _as_users_type_it(cls, value: Any, info: ValidationInfo) -> Any:
        """Read choices in any letter case, and do not take 10.000 for the whole number 10."""
        kinds = _field_kinds(cls, str(info.field_name))
        if value is None and NoneType in kinds:
            return None
        if Literal in kinds and isinstance(value, list | tuple):
            return [str(each).lower() for each in value]
        if Literal in kinds:
            return str(value).lower()
        if isinstance(value, str) and kinds - {NoneType} == {int} and _MAYBE_THOUSANDS.fullmatch(value.strip()):
            raise ValueError(f"{value} may mean thousands or decimals; write {value.replace('.', '')}")
        return value

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validate nested `values`. The first fault raises a `CodanceError` that starts with `origin`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise CodanceError(f"{origin}: {cls._explain(error.errors()[0])}") from error

    @classmethod
    def _explain(cls, fault: ErrorDetails) -> str:
        key = re.sub(r"\.(path|list)\b", "", ".".join(map(str, fault["loc"])))  # less the tags of `UserPaths`
        if fault["type"] == "extra_forbidden":
            known = dict(cls.leaves())
            close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
            hint = f"; did you mean '{close[0]}'?" if close else ""
            return f"unknown key '{key}'{hint}"
        reason = _comma_reason(fault) or REASONS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        return f"{key}: {reason}" if key else reason

    @classmethod
    def from_flat(cls, values: dict[str, Any], origin: object) -> Self:
        """Like `parse`, from values by dotted key, such as `optimizer.lr`."""
        nested: dict[str, Any] = {}
        for key, value in values.items():
            *sections, name = key.lower().split(".")
            level = nested
            for section in sections:
                level = level.setdefault(section, {})
                if not isinstance(level, dict):
                    raise CodanceError(f"{origin}: '{section}' has a value, so it cannot hold '{key}'")
            level[name] = value
        return cls.parse(nested, origin)

    @classmethod
    def read_override(cls, key: str, text: str) -> Any:
        """Return the value of a command line's `key=text`.

        Only a list is parsed as YAML, and only for a key that takes one. Anything else but `null` stays text, for the
        key's own type to read: `output=1.10` is not 1.1, and a prompt may start with a bracket.
        """
        field = dict(cls.leaves()).get(key.lower())
        kinds = _kinds(field.annotation) if field else set()
        if text == "null" and kinds != {str}:
            return None
        if text.startswith("[") and kinds & {list, tuple}:
            return parse_yaml(text, key)
        return text

    @classmethod
    def leaves(cls) -> Iterator[tuple[str, FieldInfo]]:
        """Yield every setting's dotted key and field."""
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Schema):
                yield from ((f"{name}.{key}", leaf) for key, leaf in field.default.leaves())
            else:
                yield name, field

    @classmethod
    def takes_a_number(cls, name: str) -> bool:
        """Whether there is a field of this name that holds one number."""
        return name in cls.model_fields and _field_kinds(cls, name) - {NoneType} <= {int, float}

    def flat(self) -> dict[str, Any]:
        """Return every value by its dotted key, in JSON's types."""
        return dict(dotted(self.model_dump(mode="json")))


class Record(Schema):
    """A JSON file that users keep, so it says which version of its format it is in."""

    format_version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate a file."""
        return cls.from_json(read_text(path), path)

    @classmethod
    def from_json(cls, text: str, origin: object) -> Self:
        """Validate JSON text. A format that is newer than this release's raises `FromLaterRelease`."""
        try:
            values = json.loads(text)
            version = int(values["format_version"])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise CodanceError(f"{origin}: damaged, or not written by codance") from error
        if version > cls.model_fields["format_version"].default:
            raise FromLaterRelease(f"{origin}: format version {version} is from a later release; upgrade codance")
        return cls.parse(values, origin)

    def write(self, path: Path) -> None:
        """Write the file atomically."""
        write_text(path, self.model_dump_json(indent=2) + "\n")


def dotted(nested: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of everything in `nested` that is not itself a section."""
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", leaf) for key, leaf in dotted(value))
        else:
            yield str(name), value


def _comma_reason(fault: ErrorDetails) -> str | None:
    """Name the comma, if one is the likely cause of a fault."""
    given = fault["input"]
    if fault["type"] == "float_parsing" and "," in str(given):
        return f"{given} has a comma; {USE_A_POINT}"
    if fault["type"] == "int_parsing" and "," in str(given):
        return f"{given} has a comma; expected one whole number, in digits alone"
    if fault["type"] == "too_long" and fault["ctx"]["field_type"] == "Tuple":
        count = fault["ctx"]["max_length"]
        return f"expected {count} values, not {given}; a comma separates values, so {USE_A_POINT}"
    return None


@cache
def _field_kinds(schema: type[Schema], name: str) -> set[Any]:
    return _kinds(schema.model_fields[name].annotation)


def _kinds(annotation: Any) -> set[Any]:
    """Return the plain types that an annotation allows, such as {float, NoneType}. A list of choices is Literal too."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kinds(arguments[0])
    if origin in (Union, UnionType):
        return set().union(*map(_kinds, arguments))
    if any(get_origin(argument) is Literal for argument in arguments):
        return {origin, Literal}
    return {origin or annotation}
