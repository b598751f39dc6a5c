"""Conversion of sparse matrices to dense arrays, within the size limit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio


def densify_matrix(matrix: Any) -> NDArray[Any]:
    """Return a scipy sparse matrix as an array. Its indices are validated first, since scipy trusts them."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    dense_bytes = math.prod(matrix.shape) * matrix.dtype.itemsize
    stored_bytes = matrix.nnz * (matrix.dtype.itemsize + 4)
    check_expansion_ratio(dense_bytes, stored_bytes, "A sparse matrix", "save it with coarser time bins.")
    return np.asarray(matrix.toarray())


def decode_sparse_group(members: Mapping[str, Any]) -> NDArray[Any] | None:
    """Return the dense form of a matrix that is stored as its component arrays, or None for any other group.

    Args:
        members: The arrays and attributes of a group or an .npz file. They are "data" with "indices" and "indptr",
            or with "row" and "col"; a shape; and a format, unless the shape determines it.
    """
    is_compressed = {"data", "indices", "indptr"} <= members.keys()
    shape = members.get("shape", members.get("h5sparse_shape"))
    if not is_compressed and not ({"data", "row", "col"} <= members.keys() and shape is not None):
        return None
    import scipy.sparse

    if shape is None:
        raise DataError("A sparse matrix is stored without its shape.", fix="save it as a dense array.")
    shape = tuple(map(int, shape))
    if not is_compressed:
        return densify_matrix(scipy.sparse.coo_array((members["data"], (members["row"], members["col"])), shape))
    declared = " ".join(str(members.get(key, "")) for key in ("format", "encoding-type", "h5sparse_format"))
    formats = [name for name in ("csr", "csc") if name in declared] or [
        name for name, size in zip(("csr", "csc"), shape, strict=True) if size == len(members["indptr"]) - 1
    ]
    if len(formats) != 1 or np.ndim(members["data"]) != 1:
        raise DataError("A sparse matrix is neither in the format CSR nor CSC.", fix="save it as a dense array.")
    matrix_class = getattr(scipy.sparse, f"{formats[0]}_array")
    return densify_matrix(matrix_class((members["data"], members["indices"], members["indptr"]), shape))
