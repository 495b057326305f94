"""A store is whole or absent, whatever happens while it is written, and damage is noticed."""

import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import pipeline
from pipeline import UserError
from pipeline.store import artifact
from pipeline.store.artifact import Artifact, publish
from pipeline.store.graph_store import Store
from pipeline.workers import Workers
from tests.jobs import command, communities, config_for, edges_of, save_config, store_of, write


@pytest.fixture
def config(tmp_path):
    return config_for(tmp_path, write(tmp_path / "e.parquet", communities()[1]), graph={"partitions": 2})


def litter(folder):
    return [path for path in folder.rglob("*") if path.suffix == ".partial" or path.name == "scratch"]


@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_every_damaged_file_is_refused_by_name(config, damage):
    store = store_of(config)
    for file in [path for path in store.artifact.path.rglob("*.*") if path.is_file()]:
        data, status = file.read_bytes(), file.stat()
        if damage == "delete":
            file.unlink()
        else:
            file.write_bytes(
                data[:-4] if damage == "truncate" else data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
            )
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        with pytest.raises(UserError, match=file.name):
            pipeline.partition(config)
        file.write_bytes(data)
    assert edges_of(store_of(config)) == edges_of(store)


def test_a_copy_opens_and_a_newer_format_does_not(config, tmp_path):
    store = store_of(config)
    copy = shutil.copytree(store.artifact.path, tmp_path / "copy")
    assert edges_of(Store(Artifact.open(copy))) == edges_of(store)
    write(
        copy / "manifest.json", json.dumps(json.loads((copy / "manifest.json").read_text()) | {"format": 99})
    )
    with pytest.raises(UserError, match="format version 99"):
        Artifact.open(copy)


def test_a_full_disk_at_any_point(config, tmp_path, monkeypatch):
    good = store_of(config)
    expected, original, seal = edges_of(good), Workers.map, artifact._seal
    for failing in count():
        calls = count()

        def guarded(function, calls=calls, failing=failing):
            def call(*arguments):
                result = function(*arguments)
                if next(calls) == failing:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return result

            return call

        monkeypatch.setattr(Workers, "map", guarded(original))
        monkeypatch.setattr(artifact, "_seal", guarded(seal))
        write(tmp_path / "e.parquet", communities(seed=1)[1])
        try:
            pipeline.partition(config)
            break
        except OSError:
            assert not litter(tmp_path)
            assert edges_of(Store(Artifact.open(good.artifact.path))) == expected
    assert failing > 8


def test_a_write_that_the_system_refuses(config, tmp_path):
    resource = pytest.importorskip("resource")
    path = save_config(tmp_path, config)
    failed = command(
        "partition", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
    )
    assert failed.returncode == 1
    assert "Traceback" not in failed.stderr
    assert not litter(tmp_path)


@pytest.mark.parametrize("stage", ["Sorting edges", "Writing edges"])
def test_a_kill(config, stage, tmp_path):
    good = store_of(config)
    expected = edges_of(good)
    write(tmp_path / "e.parquet", communities(seed=1)[1])
    script = (
        "import os, sys, pipeline; from pipeline.workers import Workers; original = Workers.map\n"
        "Workers.map = lambda self, label, *rest: (original(self, label, *rest), "
        "label == sys.argv[2] and os.kill(os.getpid(), 9))[0]\n"
        "pipeline.partition(sys.argv[1])"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script, save_config(tmp_path, config), stage], check=False
        ).returncode
        == -9
    )
    assert litter(tmp_path)
    assert edges_of(Store(Artifact.open(good.artifact.path))) == expected
    write(tmp_path / "e.parquet", communities(seed=2)[1])
    assert edges_of(store_of(config)) == sorted({*zip(*communities(seed=2)[1].values(), strict=True)})
    assert not litter(tmp_path)


def test_builders_that_start_together_build_once(tmp_path):
    built = []
    with ThreadPoolExecutor(4) as pool:
        found = list(
            pool.map(
                lambda n: publish(tmp_path / "a" / "x", lambda folder: built.append(n) or {"by": n}), range(4)
            )
        )
    assert [artifact.facts["by"] for artifact in found] == built * 4
