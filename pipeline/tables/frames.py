"""Arrow tables and pandas or Dask frames, given from Python in place of a path."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

from pipeline.errors import UserError
from pipeline.store.artifact import fingerprint
from pipeline.store.files import checksum, lock_for
from pipeline.store.remote import Remote, shown


def save_frames(section: Any, folder: Path) -> None:
    """Replace each frame in a section of a config by a Parquet folder named after its content."""
    for tables in section.values() if isinstance(section, dict) else ():
        for table in tables if isinstance(tables, list) else [tables]:
            if isinstance(table, dict) and not isinstance(
                table.get("path"), str | PathLike | int | list | dict | None
            ):
                table["path"] = _save(table["path"], folder)


def _save(frame: Any, folder: Path) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, suffix=".partial") as temporary:
        written = Path(temporary) / "table"
        written.mkdir()
        try:
            if hasattr(frame, "npartitions"):
                frame.to_parquet(written, name_function="{:06}.parquet".format)
            else:
                pq.write_table(pa.table(frame), written / "table.parquet")
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise UserError(
                f"A {type(frame).__name__} given as a table's path cannot become a table: {error}"
            ) from error
        path = folder / fingerprint([checksum(file) for file in sorted(written.iterdir())])
        with lock_for(path):
            if not path.exists():
                written.rename(path)
    if (remote := Remote.of(path)) is not None:
        for file in (file for file in path.iterdir() if not remote.fs.exists(remote.url_of(file))):
            remote.fs.put_file(str(file), remote.url_of(file))
    return shown(path)
