"""Reading a config, applying `a.b=value` overrides, and saying plainly what is wrong with it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from pipeline.config.job import Config
from pipeline.errors import UserError, suggest
from pipeline.store.remote import is_url, local_root

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str]


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    """Paths are relative to the config's file, or to the current folder where there is no file."""
    base = Path.cwd()
    if isinstance(source, Config):
        values = source.model_dump(mode="json")
    elif isinstance(source, Mapping):
        values = _copy(source)
    else:
        path = Path(source).absolute()
        try:
            values, base = _parse(path.read_bytes(), str(path)), path.parent
        except OSError as error:
            raise UserError(f"Cannot read the config {path}: {error.strerror}.") from error
        if not isinstance(values, dict):
            raise UserError(f"{path} is not a config: it needs the keys name, graph and task.")
    for override in overrides:
        _override(values, override)
    if isinstance(source, Mapping):
        from pipeline.tables.frames import save_frames

        workdir = str(values.get("workdir", "work"))
        root = (
            local_root(workdir)
            if is_url(workdir) and "@" not in workdir
            else base / Path(workdir).expanduser()
        )
        for section in ("graph", "task", "predict"):
            save_frames(values.get(section), root / "inputs")
    return validate(values, base)


def validate(values: Mapping[str, Any], base: Path) -> Config:
    try:
        return Config.model_validate(values, context={"base": base})
    except ValidationError as error:
        raise UserError("\n".join(["The config is not valid:", *_explain(error)])) from error


def _copy(value: Any) -> Any:
    """A copy of the nesting alone, since the leaves may be whole data frames."""
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list | tuple) else value


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        # YAML 1.2: `1e-3` is a number, `NO` is text, and a repeated key is an error.
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        raise UserError(f"{where} is not valid YAML: {getattr(error, 'problem', error)}") from error


def _override(values: Any, override: str) -> None:
    name, equals, text = override.partition("=")
    if not equals or not name:
        raise UserError(
            f"{override!r} is not an override. Write it as section.key=value, such as train.lr=0.01."
        )
    *parents, last = name.split(".")
    for part in parents:
        values, key = _entry(values, part, name)
        if isinstance(values, dict) and values.get(key) is None:
            values[key] = {}
        elif isinstance(values[key], str) and key in ("nodes", "edges", "graphs", "pairs", "ids", "labels"):
            values[key] = {"path": values[key]}
        values = values[key]
    values, key = _entry(values, last, name)
    values[key] = _parse(text, f"The override {override!r}")


def _entry(values: Any, part: str, name: str) -> tuple[Any, str | int]:
    if isinstance(values, list) and part.isdigit() and int(part) < len(values):
        return values, int(part)
    if isinstance(values, list) and len(values) == 1:
        values = values[0]
    if not isinstance(values, dict):
        raise UserError(f"Cannot set {name}: there is no {part!r} there. A list's items are numbered from 0.")
    return values, part


def _keys(annotation: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path of every valid key."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _keys(field.annotation, (*prefix, name))
    for inner in get_args(annotation):
        yield from _keys(inner, prefix)


def _explain(error: ValidationError) -> list[str]:
    keys = list(_keys(Config))
    lines: dict[str, str] = {}
    # A misspelt key also causes "missing" errors, which would only distract from it.
    problems = [
        problem for problem in error.errors() if problem["type"] == "extra_forbidden"
    ] or error.errors()
    for problem in problems:
        # pydantic adds the names of a union's members.
        path = tuple(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
        if problem["type"] == "extra_forbidden":
            siblings = [key[-1] for key in keys if key[:-1] == path[:-1]]
            elsewhere = [".".join(key) for key in keys if key[-1] == path[-1]]
            message = f"unknown key. {suggest(path[-1], siblings)}"
            if elsewhere and not get_close_matches(path[-1], siblings, cutoff=0.8):
                message = f"unknown key. Did you mean {' or '.join(elsewhere)}?"
        else:
            while path and path not in keys:
                path = path[:-1]
            message = {"missing": "this key is required."}.get(problem["type"], problem["msg"])
            if problem["type"] not in ("missing", "value_error"):
                message += "." if path[-1:] == ("webhook",) else f", not {problem['input']!r:.80}."
        name = ".".join(path)
        if not any(other.startswith(f"{name}.") for other in lines):
            lines.setdefault(name, f"  {name}{': ' if name else ''}{message.removeprefix('Value error, ')}")
    return list(lines.values())


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """`settings` are by keys such as `train.lr`, outside the `graph` section."""
    sections = {
        name: getattr(config, name).model_dump(exclude_defaults=True)
        for name in {key.partition(".")[0] for key in settings}
    }
    for key, value in settings.items():
        _override(sections, f"{key}={json.dumps(value)}")
    return validate(dict(config) | sections, Path.cwd())


def write_changed(source: Path, overrides: Iterable[str], target: Path) -> None:
    """A copy of a config's file, with its comments."""
    editor = YAML()
    values = editor.load(source.read_bytes())
    for override in overrides:
        _override(values, override)
    editor.dump(values, target)
