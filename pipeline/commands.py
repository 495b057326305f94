"""The command line's grammar. Each command names the call that it stands for."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pipeline

Call = Callable[[argparse.Namespace], Any]
_JOBS = {
    "run": "ingest, partition, train, register and predict; finished stages are reused",
    "ingest": "read the tables, map the ids and sort the edges",
    "partition": "ingest, then partition and publish the graph store",
    "train": "build the store, then train and register a model",
    "retrain": "update the graph, train a challenger, gate it, and publish the champion's predictions",
    "tune": "search for better settings, and write the best config",
    "inspect": "show the config's store: counts, degrees, splits, classes, partitions and features",
}
_MODEL = "such as models:/NAME/3 (default: models:/NAME@champion)"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"graphmill {version('graphmill')}")
        parser.exit()


def _add(commands: Any, name: str, summary: str, call: Call) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary)
    command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    command.set_defaults(call=call)
    return command


def _file(command: argparse.ArgumentParser, name: str, **options: Any) -> None:
    action: Any = command.add_argument(name, **options)
    action.complete = {"bash": "_shtab_compgen_files", "zsh": "_files"}


def _add_job(commands: Any, name: str, summary: str, call: Call) -> argparse.ArgumentParser:
    command = _add(commands, name, summary, call)
    _file(command, "config", help="a YAML file", nargs="?" if name == "doctor" else None)
    if name == "explain":
        command.add_argument("id", help="of a node or a graph, or the source of a pair")
    command.add_argument("overrides", nargs="*", metavar="a.b=value", help="settings that replace the file's")
    return command


def _add_onboarding(commands: Any) -> None:
    demo = _add(
        commands,
        "demo",
        "the whole job on a generated graph, with no set-up",
        lambda given: pipeline.demo(given.folder),
    )
    _file(
        demo, "folder", nargs="?", default="graphmill-demo", help="where its files go (default: %(default)s)"
    )
    init = _add(
        commands,
        "init",
        "look at the tables, and print a commented config",
        lambda given: {"config": pipeline.init(given.edges, given.nodes, given.label, given.encoding)},
    )
    _file(init, "edges", help="the edge table: a file, folder, glob or URL")
    _file(init, "nodes", nargs="?", help="the node table")
    init.add_argument("--label", help="the column to predict, if its name doesn't give it away")
    init.add_argument("--encoding", default="utf-8", help="of text files (default: %(default)s)")
    importing = _add(
        commands,
        "import",
        "turn an OGB raw folder, a TU folder or a saved DGL graph into tables and a config",
        lambda given: {"config": str(pipeline.import_graph(given.source, given.folder))},
    )
    _file(importing, "source")
    _file(importing, "folder", help="a new folder for the tables and config.yaml")


def _schedule(given: argparse.Namespace) -> dict[str, Any]:
    if given.history:
        return pipeline.schedule_history(given.config, *given.overrides)
    if not given.export:
        return pipeline.schedule(given.config, *given.overrides, runs=given.runs)
    result = pipeline.export_schedule(given.config, given.export, *given.overrides)
    for name, text in result["files"].items() if given.output else ():
        Path(given.output).mkdir(parents=True, exist_ok=True)
        Path(given.output, name).write_text(text)
    return result


def _add_jobs(commands: Any) -> None:
    for name, summary in _JOBS.items():
        _add_job(
            commands,
            name,
            summary,
            lambda given: getattr(pipeline, given.command)(given.config, *given.overrides),
        )
    predict = _add_job(
        commands,
        "predict",
        "score the config's graph with a registered model, without training",
        lambda given: pipeline.predict(given.config, *given.overrides, model=given.model),
    )
    predict.add_argument("--model", help=_MODEL)
    explain = _add_job(
        commands,
        "explain",
        "the neighbours and columns that drove one prediction",
        lambda given: pipeline.explain(
            given.config,
            given.id if given.dst is None else (given.id, given.dst),
            *given.overrides,
            model=given.model,
            top=given.top,
        ),
    )
    explain.add_argument("--dst", help="the destination, for an edge or a link")
    explain.add_argument("--model", help=_MODEL)
    explain.add_argument("--top", type=int, default=10, help="how many of each (default: %(default)s)")
    schedule = _add_job(commands, "schedule", "retrain whenever schedule.cron says so", _schedule)
    ways = schedule.add_mutually_exclusive_group()
    ways.add_argument("--runs", type=int, help="stop after this many")
    ways.add_argument("--history", action="store_true", help="show the past runs")
    ways.add_argument(
        "--export",
        choices=["cron", "systemd", "kubernetes", "airflow"],
        help="write it for another scheduler",
    )
    _file(schedule, "--output", help="a folder for the exported files")
    _add_job(
        commands,
        "doctor",
        "check versions, devices and memory, and a config's cluster, storage and tracking",
        lambda given: pipeline.doctor(given.config, *given.overrides),
    )


def _ui(given: argparse.Namespace) -> dict[str, str]:
    from pipeline.tracking.catalogue import open_ui

    return open_ui(given.target, given.uri, given.port)


def _add_registry(commands: Any) -> None:
    def add(group: Any, name: str, summary: str, call: Call) -> argparse.ArgumentParser:
        command = _add(group, name, summary, call)
        _file(
            command,
            "target",
            nargs="?" if name in ("list", "ui") else None,
            help="a config, or a model's name",
        )
        command.add_argument(
            "--uri", help="the MLflow store (default: the config's, MLFLOW_TRACKING_URI, or ./work)"
        )
        return command

    models = commands.add_parser(
        "models", help="list, show, compare, promote and roll back registered versions"
    )
    actions = models.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = add(
        actions,
        "list",
        "the versions, newest first",
        lambda given: pipeline.list_models(
            given.target, given.where, given.kind, given.snapshot, given.sort, given.uri
        ),
    )
    listing.add_argument("--where", action="append", default=[], help="such as 'test_accuracy>=0.8'")
    listing.add_argument("--kind", help="such as gcn")
    listing.add_argument("--snapshot", help="the data's name, or its start")
    listing.add_argument("--sort", metavar="METRIC", help="best first")
    add(
        actions,
        "show",
        "a version's run, config, input files and code",
        lambda given: pipeline.show_model(given.target, given.version, given.uri),
    ).add_argument("version", nargs="?", default="champion", help="a number, an alias or `latest`")
    add(
        actions,
        "compare",
        "versions side by side: by default the champion and the latest",
        lambda given: pipeline.compare_models(given.target, *given.versions, uri=given.uri),
    ).add_argument("versions", nargs="*")
    add(
        actions,
        "promote",
        "make a version the champion",
        lambda given: pipeline.promote(given.target, given.version, given.uri),
    ).add_argument("version")
    add(
        actions,
        "rollback",
        "go back to the champion before",
        lambda given: pipeline.rollback(given.target, given.uri),
    )
    add(commands, "ui", "open MLflow on this store", _ui).add_argument("--port", type=int, default=5000)


def _schema(given: argparse.Namespace) -> dict[str, Any]:
    from pipeline.config import reference

    given.json = not given.markdown
    return {"text": reference.markdown()} if given.markdown else reference.json_schema()


def _completion(given: argparse.Namespace) -> dict[str, str]:
    import shtab

    return {"text": shtab.complete(parser(), given.shell)}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "graphmill", description="Tables in; a tracked graph neural network and scored tables out."
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_onboarding(commands)
    _add_jobs(commands)
    _add_registry(commands)
    schema = _add(commands, "schema", "print the config's JSON Schema, for editors", _schema)
    schema.add_argument("--markdown", action="store_true", help="as the manual's reference")
    _add(commands, "completion", "print a script for the shell", _completion).add_argument(
        "shell", choices=["bash", "zsh"]
    )
    return top
