"""Small files that name a store: the last one of some tables, or the one that `retrain` last scored."""

from pathlib import Path

from pipeline.store.artifact import Artifact, find, fingerprint
from pipeline.store.files import commit, committed


def current(root: Path, name: str) -> Path:
    """The pointer that `retrain` keeps for a model's name."""
    return root / "current" / fingerprint(name)


def follow(pointer: Path) -> Artifact | None:
    found = committed(pointer)
    return find(pointer.parent.parent / "stores" / found.decode()) if found else None


def point(pointer: Path, store: Artifact) -> None:
    if committed(pointer) != store.name.encode():
        commit(pointer, store.name.encode())
