"""Pruning old snapshots, with all that was derived from them."""

import fcntl
import gc
import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from pipeline.store.artifact import KINDS
from pipeline.store.files import discard, lock_for
from pipeline.store.mirror import MANIFEST, PARTIAL, is_leased
from pipeline.store.remote import Remote


def _manifests(root: Path) -> dict[Path, dict[str, Any]]:
    if remote := Remote.of(root):
        found = {path: remote.read(remote.manifest_url(path)) for path in remote.artifacts()}
    else:
        files = (file for kind in KINDS for file in root.glob(f"{kind}/*/{MANIFEST}"))
        found = {file.parent: file.read_bytes() for file in files if file.parent.suffix != PARTIAL}
    return {path: json.loads(data) for path, data in found.items() if data}


def _remove(path: Path) -> bool:
    """Unless it is in use."""
    remote = Remote.of(path)
    if remote and is_leased(remote, path):
        return False
    with suppress(Timeout, BlockingIOError), lock_for(path).acquire(timeout=0):
        if path.exists():
            with (path / MANIFEST).open("r+b") as manifest:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Under this name, a sweep finishes the work if we are killed.
                shutil.rmtree(path.rename(path.with_name(path.name + PARTIAL)))
        if remote:
            remote.remove(remote.manifest_url(path))
            remote.remove(remote.lease_url(path))
        for record in path.parent.glob(f".locks/{path.name}*"):
            record.unlink()
        return True
    return False


def _inputs(facts: dict[str, Any]) -> set[str]:
    """What names the artifacts that a store was built from."""
    tables = facts.get("tables", ())
    files = {json.dumps(list(file)) for table in tables for file in table["files"].items()}
    return {facts["data"], *(table["by_type"] for table in tables if table["by_type"]), *files}


def prune(root: Path, name: str, keep: int, protected: Collection[str]) -> int:
    """Keeps the newest stores that the config `name` built, and the `protected`. Returns how many went."""
    manifests = _manifests(root)
    stores = {path: manifest["facts"] for path, manifest in manifests.items() if path.parent.name == "stores"}
    own = sorted(
        (path for path in stores if stores[path]["name"] == name), key=lambda path: -stores[path]["made"]
    )
    if own[keep:]:
        gc.collect()  # what only garbage still holds is not in use
    gone = [path for path in own[keep:] if path.name not in protected and _remove(path)]
    remaining = {path.name: facts for path, facts in stores.items() if path not in gone}
    unused = set().union(*(_inputs(stores[path]) for path in gone)) - set().union(
        *map(_inputs, remaining.values())
    )
    pruned = len(gone)
    for path, manifest in manifests.items():
        facts = manifest["facts"]
        is_orphan = "store" in facts and facts["store"] not in remaining
        if (is_orphan or path.name in unused or json.dumps(facts.get("file")) in unused) and _remove(path):
            gone.append(path)
            discard(root / "checkpoints" / f"{path.name}.safetensors")
    if (remote := Remote.of(root)) and gone:

        def objects(manifest: dict[str, Any]) -> set[str]:
            return {remote.object_url(size, digest) for size, _, digest in manifest["files"].values()}

        needed = set().union(*map(objects, _manifests(root).values()))
        if unneeded := set().union(*(objects(manifests[path]) for path in gone)) - needed:
            remote.fs.rm(list(unneeded))
    return pruned
