"""Neurodata Without Borders (NWB) files, through pynwb."""

from pathlib import Path
from typing import final

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.readers.hdf5 import Hdf5File
from hdsr_core.ingestion.signals.nwb.session import NwbSession
from hdsr_core.ingestion.signals.recording import SIGNAL_OPTIONS, collect_warnings
from hdsr_core.utils.imports import import_optional


@final
class NwbReader(Reader):
    """Reads one subject, named after the file: time series or sweeps with their stimuli, or binned spike times."""

    suffixes = (".nwb",)
    options = SIGNAL_OPTIONS | {"variable", "dt", "trial"}

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        pynwb = import_optional("pynwb", "nwb")
        with Hdf5File(path) as file:
            external_link = file.root.visititems_links(
                lambda name, link: name if isinstance(link, file.h5py.ExternalLink) else None
            )
            if external_link is not None:  # pynwb would open the other file.
                cause = f"{external_link!r} is a link to another file, which is not followed."
                raise DataError(cause, fix="read that file itself, or export the session as one file.")
            with collect_warnings([]), pynwb.NWBHDF5IO(file=file.root, mode="r") as io:
                return NwbSession(io.read(), file.load_dataset, path, options).build_cohort()
