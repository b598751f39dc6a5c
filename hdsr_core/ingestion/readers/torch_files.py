"""PyTorch files that contain only tensors and plain containers."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, final

import numpy as np

from hdsr_core.data.array_input import to_real_array
from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ARRAY_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.readers.numpy_files import open_archive
from hdsr_core.ingestion.variables.assemble import build_cohort_from_variables

_FORMAT_FIX = "save a tensor of (subjects, time, channels), or a list or dict of tensors, with torch.save."


def load_tensors(path: Path, fix: str) -> Any:
    """Return the content of a `torch.save` file on the CPU, loaded with `weights_only=True`.

    Raises:
        DataError: With `fix`, if the file has the legacy format or contains other pickled objects.
    """
    import torch

    if not zipfile.is_zipfile(path):
        raise DataError("The file does not have the format of torch 1.6 or later.", fix=fix)
    open_archive(path).close()
    try:
        with torch.sparse.check_sparse_tensor_invariants():
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = "The file contains pickled Python objects, which are never loaded, since they can run code."
        raise DataError(cause, fix=fix) from error


@final
class TorchReader(Reader):
    """Reads a tensor, or lists and dicts of them."""

    suffixes = (".pt", ".pth")
    options = ARRAY_OPTIONS

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        import torch

        content = load_tensors(path, _FORMAT_FIX)
        stored_bytes = path.stat().st_size
        loaded_bytes = 0

        def convert_tensors(value: Any) -> Any:
            nonlocal loaded_bytes
            loaded_bytes += 64 + (value.numel() * value.element_size() if isinstance(value, torch.Tensor) else 0)
            check_expansion_ratio(loaded_bytes, stored_bytes, "The file's tensors", "save them with .contiguous().")
            if isinstance(value, Mapping):
                return {str(name): convert_tensors(entry) for name, entry in value.items()}
            if isinstance(value, list | tuple):
                return list(map(convert_tensors, value))
            return to_real_array(value, "tensors") if isinstance(value, torch.Tensor) else np.asarray(value)

        tree = convert_tensors(content if isinstance(content, Mapping) else {"data": content})
        return build_cohort_from_variables(tree, options)
