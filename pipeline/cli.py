"""The `graphmill` command."""

import argparse
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import pipeline
from pipeline.errors import RunError, UserError

_JOBS = {
    "run": "ingest, partition, train, register and predict; finished stages are reused",
    "ingest": "read the tables, map the ids and sort the edges",
    "partition": "ingest, then partition and publish the graph store",
    "train": "build the store, then train and register a model",
    "predict": "score the config's graph with a registered model, without training",
    "inspect": "show the config's store: counts, degrees, splits, classes, partitions and features",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"graphmill {version('graphmill')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "graphmill", description="Tables in; a tracked graph neural network and scored tables out."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return command

    demo = add("demo", "the whole job on a generated graph, with no set-up")
    demo.add_argument(
        "folder", nargs="?", default="graphmill-demo", help="where its files go (default: %(default)s)"
    )
    init = add("init", "look at the tables, and print a commented config")
    init.add_argument("edges", help="the edge table: a file, folder, glob or URL")
    init.add_argument("nodes", nargs="?", help="the node table")
    init.add_argument("--label", help="the column to predict, if its name doesn't give it away")
    init.add_argument("--encoding", default="utf-8", help="of text files (default: %(default)s)")
    importing = add(
        "import", "turn an OGB raw folder, a TU folder or a saved DGL graph into tables and a config"
    )
    importing.add_argument("source")
    importing.add_argument("folder", help="a new folder for the tables and config.yaml")
    for name, summary in _JOBS.items():
        command = add(name, summary)
        command.add_argument("config", help="a YAML file")
        command.add_argument(
            "overrides", nargs="*", metavar="a.b=value", help="settings that replace the file's"
        )
        if name == "predict":
            command.add_argument("--model", help="such as models:/NAME/3 (default: models:/NAME@champion)")
    return parser


def _call(arguments: argparse.Namespace) -> dict[str, Any]:
    match arguments.command:
        case "demo":
            return pipeline.demo(arguments.folder)
        case "init":
            return {
                "config": pipeline.init(arguments.edges, arguments.nodes, arguments.label, arguments.encoding)
            }
        case "import":
            return {"config": str(pipeline.import_graph(arguments.source, arguments.folder))}
        case "predict":
            return pipeline.predict(arguments.config, *arguments.overrides, model=arguments.model)
    return getattr(pipeline, arguments.command)(arguments.config, *arguments.overrides)


@contextmanager
def _talking_on_stderr() -> Iterator[None]:
    """Progress, messages and whatever libraries print all go to stderr."""
    from pipeline import progress

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            progress.console.print(
                record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else "dim"
            )

    log, handler = logging.getLogger("graphmill"), Handler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        with redirect_stdout(sys.stderr), progress.shown():
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse takes no positional arguments after an option.
    if any(word.startswith("-") or arguments.command not in _JOBS for word in rest):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides += rest
    # Our threads and torch's do the parallel work. NumPy's own pool would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _talking_on_stderr():
            result = _call(arguments)
    except (UserError, RunError, OSError) as error:
        print(f"graphmill: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError | PermissionError | NotADirectoryError) else 1
    except KeyboardInterrupt:
        print("graphmill: stopped. Run the same command again to resume.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    if arguments.json:
        print(json.dumps(result))
    else:
        from pipeline.summary import summarise

        print(summarise(arguments.command, result))
    return 0
