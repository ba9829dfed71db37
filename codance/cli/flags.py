"""Command-line flags from a schema's fields, so that an option is declared only once."""

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from typer import Option

from codance.core.schema import Schema

Command = TypeVar("Command", bound=Callable[..., None])


def flags_from(*schemas: type[Schema]) -> Callable[[Command], Command]:
    """Decorate a command that takes `**flags`, to give it a flag for each field of `schemas`.

    `flags` then has a value for each field, which is None where the flag is not given and has no default. The schema
    validates them, as it does a manifest's cells.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each.replace(kind=each.KEYWORD_ONLY) for each in signature.parameters.values() if each.name != "flags"]
        parameters = own + [_parameter(*field) for schema in schemas for field in schema.model_fields.items()]
        parameters.sort(key=lambda each: each.default is not each.empty)  # the required ones first
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any], schema: type[Schema]) -> dict[str, Any]:
    """Those of a command's `flags` that are fields of `schema`, and have a value."""
    return {name: value for name, value in flags.items() if name in schema.model_fields and value is not None}


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kind, default = _plain_type(field.annotation), field.default
    if field.is_required():
        default = inspect.Parameter.empty
    if get_origin(kind) in (list, dict):  # a flag that is repeated
        kind, default = list[str], None
    extra: Any = field.json_schema_extra or {}
    # A switch that is off by default needs no --no-NAME.
    names = [f"--{name.replace('_', '-')}"] if default is False else []
    option = Option(*names, help=field.description, metavar=extra.get("metavar"), show_default=bool(default))
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _plain_type(annotation: Any) -> Any:
    """`annotation` without `| None` and without validators, as typer wants it."""
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (each for each in get_args(annotation) if each is not NoneType)
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
