"""The predict stage: a folder of Parquet files that readers see whole or not at all."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gnn.infer import whole_tables
from gnn.schema import Relation
from pipeline.config.job import Config, microseconds
from pipeline.errors import UserError
from pipeline.features.subgraph import bare_graph, snapshot
from pipeline.models import predictions
from pipeline.models.predictions import Predictor
from pipeline.models.saved import SavedModel
from pipeline.models.scoring import score_examples, score_nodes
from pipeline.stages.train import users_code
from pipeline.store.artifact import fingerprint, flush, lock_for
from pipeline.store.graph_store import Store
from pipeline.tables.files import find_files
from pipeline.tables.times import iso
from pipeline.workers import Workers

MARKER = "_graphmill.json"  # Parquet readers skip names that start with an underscore
DEFAULT_TOP_K = 10
_FILE_BYTES = 1 << 28


def _outputs(config: Config) -> dict[str, Path]:
    """A link task's embeddings are by node and its predictions by pair, so they can't share a table."""
    settings, folder = config.predict, (config.root / Path(config.predict.output).expanduser()).resolve()
    if config.task.level != "link" or not settings.embeddings:
        return {"predictions": folder}
    if settings.pairs or settings.top_k:
        return {"predictions": folder, "embeddings": folder.with_name(f"{folder.name}_embeddings")}
    return {"embeddings": folder}


def check_outputs(config: Config, store: Store) -> None:
    """Refuse before training what would otherwise fail after it."""
    outputs = _outputs(config)
    for folder in outputs.values():
        if (
            folder.exists()
            and not (folder / MARKER).exists()
            and (not folder.is_dir() or any(folder.iterdir()))
        ):
            raise UserError(
                f"{folder} holds files that Graphmill didn't write, and would be replaced. "
                "Change predict.output."
            )
    if config.predict.pairs:
        find_files(config.predict.pairs.path)
    elif config.task.level == "link" and "predictions" in outputs and isinstance(config.target, Relation):
        predictions.check_top_links(store, config.target, config.model.scorer)


def _write(tables: Iterator[pa.Table], metadata: dict[str, str], folder: Path) -> list[str]:
    names: list[str] = []
    with ExitStack() as stack:
        size = _FILE_BYTES
        for table in tables:
            if size >= _FILE_BYTES:
                stack.close()
                names.append(f"part-{len(names):05}.parquet")
                stack.callback(flush, folder / names[-1])
                # Floats neither compress nor repeat, and trying takes most of the time.
                plain = [field.name for field in table.schema if not field.type.num_fields]
                schema, compression = table.schema.with_metadata(metadata), dict.fromkeys(plain, "snappy")
                writer = pq.ParquetWriter(
                    folder / names[-1],
                    schema,
                    compression=compression,
                    use_dictionary=["prediction"],
                    write_statistics=plain,
                )
                size = 0
                stack.enter_context(writer)
            writer.write_table(table)
            size += table.nbytes
    return names


def _replace(
    folder: Path, name: str, about: dict[str, Any], fill: Callable[[Path], list[str]], lock: Path
) -> None:
    """`fill` writes into a hidden folder, which then takes the old one's place."""
    fresh, old = (folder.with_name(f".{folder.name}.{suffix}") for suffix in ("new", "old"))
    with lock_for(lock):
        if old.exists() and not folder.exists():  # a kill came between the two renames
            old.rename(folder)
        for litter in (fresh, old):
            shutil.rmtree(litter, ignore_errors=True)
        if (folder / MARKER).exists():
            marker = json.loads((folder / MARKER).read_text())
            if marker["fingerprint"] == name and all((folder / file).exists() for file in marker["files"]):
                return
            if foreign := {path.name for path in folder.iterdir() if path.name[0] != "."} - {
                MARKER,
                *marker["files"],
            }:
                raise UserError(
                    f"{folder / min(foreign)} is not Graphmill's, and would be deleted. Move it, "
                    "then run again."
                )
        try:
            (fresh / "scratch").mkdir(parents=True)
            files = fill(fresh)
            shutil.rmtree(fresh / "scratch")
            (fresh / MARKER).write_text(json.dumps({"fingerprint": name, "files": files, **about}, indent=1))
            if folder.exists():
                folder.rename(old)
            fresh.rename(folder)
        finally:
            shutil.rmtree(fresh, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def predict(
    config: Config, store: Store, saved: SavedModel, version: dict[str, Any], workers: Workers
) -> dict[str, str]:
    spec, settings = saved.card.spec, config.predict
    if (spec.level, spec.target) != (config.task.level, config.target):
        raise UserError(
            f"The model is for a {spec.level} task on {spec.target!r}, "
            f"and the config's is a {config.task.level} task on {config.target!r}."
        )
    check_outputs(config, store)
    as_of = microseconds(settings.as_of) if settings.as_of else None
    view = saved.view(store, workers, as_of)
    # Examples that are dated themselves are seen at their own times, unless `as_of` is earlier.
    by_example = bool(spec.recall) and (
        spec.level == "edge" or (spec.level == "node" and "time" in store.rows(spec.target).schema.names)
    )
    moment = None if not spec.recall else view.latest if as_of is None else as_of
    about = {"model": f"models:/{version['name']}/{version['version']}", "data": store.artifact.facts["data"]}
    if (seen := as_of if moment is None else moment) is not None:
        about["as_of"] = iso(seen)

    @cache
    def predictor() -> Predictor:
        arguments = saved, view, settings.embeddings, config.train, users_code(config)
        if by_example:
            model, source = score_examples(*arguments)
        else:
            model, states = score_nodes(*arguments, moment)
            source = whole_tables(states)
        return Predictor(
            model, saved.card.encoding.labels, source, settings.embeddings and spec.level != "link", moment
        )

    def tables(what: str, scratch: Path) -> Iterator[pa.Table]:
        if what == "embeddings":
            return predictions.embedding_tables(predictor(), store)
        if not isinstance(spec.target, Relation):
            return predictions.node_tables(predictor(), store, spec.target)
        if settings.pairs:
            return predictions.pair_tables(predictor(), view, spec.target, settings.pairs, scratch)
        if spec.level == "edge":
            return predictions.edge_tables(predictor(), view, spec.target)
        linked = bare_graph(store, None if as_of is None else snapshot(store, as_of))
        return predictions.top_link_tables(
            predictor(), store, linked, spec.target, settings.top_k or DEFAULT_TOP_K
        )

    pairs = [file.version for file in find_files(settings.pairs.path)] if settings.pairs else None
    outputs = _outputs(config)
    for what, folder in outputs.items():

        def fill(fresh: Path, what: str = what) -> list[str]:
            return _write(tables(what, fresh / "scratch"), about | predictor().metadata, fresh)

        name = fingerprint(
            what, saved.name, view.features.name, settings.model_dump(mode="json"), pairs, about
        )
        _replace(folder, name, about, fill, config.root / "predictions")
    return {"predictions": str(next(iter(outputs.values())))} | {
        what: str(folder) for what, folder in outputs.items()
    }
