"""Paths and JSON files of a sweep directory. No file name here is derived from the text of a spec."""

import json
import re
from pathlib import Path
from typing import Any, cast

import attrs

from hdsr_core.errors import StorageError
from hdsr_core.sweeps.stored_keys import FORMAT_VERSION, Manifest, RunRecord
from hdsr_core.utils.filesystem import write_atomically

MANIFEST_FILE = "sweep.json"
_RESERVED_NAME_PATTERN = re.compile(r"(results|subjects|summary)\.\w+|sweep\.json|plots|runs|models|checkpoints|slurm")


@attrs.frozen
class OutputDirectory:
    """The output directory of a sweep.

    A run name is "CONFIG-CODE": the digest of its settings and data, and the digest of its source code. The record of
    a run is written after its model file.
    """

    path: Path

    def read_manifest(self) -> Manifest:
        """Return the manifest. Raise `StorageError` if it is unreadable or has a newer format."""
        manifest = _read_json_object(self.path / MANIFEST_FILE)
        if manifest is None or type(manifest.get("format")) is not int:
            fix = "specify an empty directory, or the output directory of a sweep."
            raise StorageError(f"The directory has no readable {MANIFEST_FILE}.", where=str(self.path), fix=fix)
        if manifest["format"] > FORMAT_VERSION:
            cause = f"The sweep has format {manifest['format']}, but this release supports up to {FORMAT_VERSION}."
            raise StorageError(cause, where=str(self.path), fix="upgrade hdsr.")
        return cast(Manifest, manifest)

    def write_manifest(self, entries: Manifest) -> None:
        """Replace the manifest with the format version and `entries`."""
        write_text(self.path / MANIFEST_FILE, json.dumps({"format": FORMAT_VERSION, **entries}, indent=1))

    def ensure_manifest(self) -> Manifest:
        """Return the manifest, after creating it if the directory contains nothing that a sweep would overwrite."""
        if not any(_RESERVED_NAME_PATTERN.fullmatch(path.name) for path in self.path.iterdir()):
            self.write_manifest({})
        return self.read_manifest()

    def list_runs(self) -> dict[str, list[str]]:
        """Return the names of the runs that have a record, grouped by configuration digest."""
        run_names: dict[str, list[str]] = {}
        for path in (self.path / "runs").glob("*-*.json"):
            run_names.setdefault(path.stem.partition("-")[0], []).append(path.stem)
        return run_names

    def read_record(self, run_name: str) -> RunRecord | None:
        """Return the record of a run, or None if it is missing or unreadable."""
        return cast(RunRecord | None, _read_json_object(self.get_record_path(run_name)))

    def read_completed_record(self, run_name: str) -> RunRecord | None:
        """Return the record of a run if its status is "ok" and its model file exists, and otherwise None."""
        record = self.read_record(run_name)
        if record and record.get("status") == "ok" and self.get_model_path(run_name).exists():
            return record
        return None

    def write_record(self, run_name: str, record: RunRecord) -> None:
        write_text(self.get_record_path(run_name), json.dumps(record))

    def get_record_path(self, run_name: str) -> Path:
        return self.path / "runs" / f"{run_name}.json"

    def get_model_path(self, run_name: str) -> Path:
        return self.path / "models" / f"{run_name}.hdsr"

    def get_checkpoint_path(self, run_name: str) -> Path:
        return self.path / "checkpoints" / f"{run_name}.ckpt"


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _read_json_object(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    return content if isinstance(content, dict) else None
