"""The subject and the trial of each file, from its name and directories."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from hdsr_core.errors import DataError
from hdsr_core.utils.formatting import format_names

_ENTITY = re.compile(r"(?:^|_)([a-z]+)-([A-Za-z0-9+]+)(?=_|\.|$)")
# BIDS entities that distinguish versions or parts of one recording, and not successive recordings.
_VERSION_ENTITIES = ("desc", "space", "atlas", "seg", "res", "den", "hemi", "echo", "part", "proc", "rec", "recording")
_TRIAL_TOKEN = re.compile(r"(?i)(?<![a-z])(?:ses(?:s|sion)?|run|trial|block)[-_ ]?\d+")


class RecordingKey(NamedTuple):
    """The subject of a file, and its trial, or None if the file is the subject's only one."""

    subject: str
    trial: str | None = None


def get_stem(path: Path) -> str:
    """Return the name of `path` without its suffix, and without .gz."""
    return Path(path.name.removesuffix(".gz")).stem


def parse_entities(path: Path) -> dict[str, str]:
    """Return the key-value pairs in a BIDS file name, such as {"sub": "01", "run": "2"}."""
    return dict(_ENTITY.findall(path.name))


def is_in_subject_directory(path: Path) -> bool:
    """Return True if `path` has the entity "sub", and lies below the directory of that subject."""
    subject = parse_entities(path).get("sub")
    return subject is not None and f"sub-{subject}" in path.absolute().parent.parts[-3:]


def identify_files(paths: list[Path], *, group_trials: bool) -> list[RecordingKey]:
    """Return a distinct key for each of `paths`.

    With `group_trials`, files whose names differ only in a session or run are the trials of one subject. Otherwise,
    and where no name has a subject, each file is a subject.
    """
    if group_trials and (keys := _identify_by_entities(paths) or _identify_by_trial_tokens(paths)):
        return keys
    relative_paths = _make_relative(paths)
    for names in (list(map(get_stem, paths)), [path.parent.as_posix() for path in relative_paths]):
        if len(set(names)) == len(names):
            return list(map(RecordingKey, names))
    return [RecordingKey(path.as_posix()) for path in relative_paths]


def _make_relative(paths: list[Path]) -> list[Path]:
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return [path.absolute().relative_to(root) for path in paths]


def _identify_by_entities(paths: list[Path]) -> list[RecordingKey] | None:
    """Return the keys of BIDS names. Outside subject directories, files without a second of their subject have none."""
    entities = list(map(parse_entities, paths))
    if not all("sub" in entry for entry in entities):
        return None
    subjects = [f"sub-{entry.pop('sub')}" for entry in entities]
    if len(set(subjects)) == len(subjects):
        return list(map(RecordingKey, subjects)) if all(map(is_in_subject_directory, paths)) else None
    names = dict.fromkeys(name for entry in entities for name in entry if name not in _VERSION_ENTITIES)
    varying = [name for name in names if len({entry.get(name) for entry in entities}) > 1]
    keys = [
        RecordingKey(subject, "_".join(f"{name}-{entry[name]}" for name in varying if name in entry) or "0")
        for subject, entry in zip(subjects, entities, strict=True)
    ]
    if len(set(keys)) == len(keys):
        return keys
    if not any(map(is_in_subject_directory, paths)):
        return None
    duplicate = next(key for key in keys if keys.count(key) > 1)
    file_names = [path.name for path, key in zip(paths, keys, strict=True) if key == duplicate]
    raise DataError(
        f"{format_names(file_names, 3)} have the same subject, session and run.",
        fix="select one kind of file with a pattern, such as 'sub-*/**/*_eeg.vhdr'.",
    )


def _identify_by_trial_tokens(paths: list[Path]) -> list[RecordingKey] | None:
    """Return the keys of paths such as "p1_run2.csv" or "p1/session2/data.csv", if a subject has several files."""
    texts = [(path.parent / get_stem(path)).as_posix() for path in _make_relative(paths)]
    trials = ["_".join(dict.fromkeys(_TRIAL_TOKEN.findall(text))) for text in texts]
    components = [
        [re.sub(r"([-_ .])[-_ .]+", r"\1", part).strip("-_ .") for part in _TRIAL_TOKEN.sub("", text).split("/")]
        for text in texts
    ]
    shared = set.intersection(*map(set, components))
    subjects = ["/".join(dict.fromkeys(part for part in parts if part not in shared)) for parts in components]
    if not any(subjects):  # One subject, if the name has an id. "simulation_run1" and "run1" have none.
        subjects = [next((part for part in parts if re.search(r"\d", part)), "") for parts in components]
    keys = list(map(RecordingKey, subjects, trials, strict=True))
    return keys if all(subjects) and all(trials) and len(set(subjects)) < len(set(keys)) == len(keys) else None
