"""The store that `retrain` last accepted and scored, for each model name."""

from pathlib import Path

from pipeline.store.artifact import Artifact, find, fingerprint
from pipeline.store.files import commit, committed


def _pointer(root: Path, name: str) -> Path:
    return root / "current" / fingerprint(name)


def current_store(root: Path, name: str) -> Artifact | None:
    found = committed(_pointer(root, name))
    return find(root / "stores" / found.decode()) if found else None


def make_current(root: Path, name: str, store: Artifact) -> None:
    if committed(_pointer(root, name)) != store.name.encode():
        commit(_pointer(root, name), store.name.encode())
