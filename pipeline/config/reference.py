"""The config's JSON Schema and its page in the manual, from the docstring under each field."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from gnn.options import Options
from pipeline.config.job import Config
from pipeline.config.tables import Feature, Table

_INTRODUCTION = """\
# The config

<!-- Written by `graphmill schema --markdown`, from the docstrings of the fields. -->

A config is a YAML file. Only `name`, `graph.edges` and `task` are required, and an unknown key is refused.
`graphmill init EDGES [NODES] [--label COLUMN]` writes a first one, and [conf/](../conf) has examples.

Paths are relative to the file. Any key can be replaced on the command line, as in
`graphmill run job.yaml train.lr=1e-3 'sampler.fanouts=[20,10]'`. Items of a list are numbered from 0:
`graph.edges.1.path=more.csv`. A table that needs only `path` can be given as the path alone.

For an editor's help, save `graphmill schema > graphmill.schema.json`, and start the config with
`# yaml-language-server: $schema=graphmill.schema.json`.
"""


@cache
def meanings(section: type) -> dict[str, str]:
    found: dict[str, str] = {}
    for one in (one for one in reversed(section.__mro__) if issubclass(one, Options)):
        [definition] = ast.parse(inspect.getsource(one)).body
        for field, note in pairwise(getattr(definition, "body", ())):
            if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(note.value).split())
    return found


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from _within(inner)


def _sections(section: type[BaseModel], path: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    yield path, section
    for name, field in section.model_fields.items():
        for inner in _within(field.annotation):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from _sections(inner, f"{path}.{name}".lstrip("."))


class _AsTyped(GenerateJsonSchema):
    """With the short forms that validators expand."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        section, found = schema["cls"], super().model_schema(schema)
        for name, field in found["properties"].items():
            if name in ("nodes", "edges", "features"):
                field = found["properties"][name] = {"anyOf": [field, field["items"], {"type": "null"}]}
            elif name in ("name", "on_failure"):
                field = found["properties"][name] = {"anyOf": [field, {"type": ["string", "number"]}]}
            if meaning := meanings(section).get(name):
                field["description"] = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", meaning)
        if issubclass(section, Table | Feature):
            return found | {"type": ["object", "string", *["integer"] * (section is Feature)]}
        return found

    def timedelta_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": ["string", "number"]}

    datetime_schema = timedelta_schema


def json_schema() -> dict[str, Any]:
    return {"$schema": _AsTyped.schema_dialect} | Config.model_json_schema(schema_generator=_AsTyped)


def _default(field: Any) -> str:
    value = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return next(
            f"`{seconds / size:g}{unit}`"
            for unit, size in (("h", 3600), ("min", 60), ("s", 1))
            if seconds >= size
        )
    return "" if value in (None, (), {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _rows(section: type[BaseModel]) -> Iterator[str]:
    for name, meaning in meanings(section).items():
        if section is Table or not (issubclass(section, Table) and name in Table.model_fields):
            field = section.model_fields[name]
            choices = [
                value
                for one in _within(field.annotation)
                if get_origin(one) is Literal
                for value in get_args(one)
            ]
            listed = f" One of {', '.join(f'`{value}`' for value in choices)}." * (
                len(choices) > 1 and name != "routes"
            )
            yield f"| `{name}` | {_default(field)} | {meaning}{listed} |\n"


def markdown() -> str:
    titles: dict[type[BaseModel], str] = {}
    for path, section in _sections(Config):
        if issubclass(section, Table):
            titles.setdefault(Table, "\n## Every table\n")
        titles.setdefault(
            section, "\n## A feature\n" if section is Feature else f"\n## `{path}`\n" * bool(path)
        )
    header = "\n| Key | Default | Meaning |\n|---|---|---|\n"
    return _INTRODUCTION + "".join(
        title + header + "".join(_rows(section)) for section, title in titles.items()
    )
