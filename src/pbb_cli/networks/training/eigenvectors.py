"""The eigenvectors of a matrix of second moments."""

import torch
from torch import Tensor

_SHIFT = 1e-10  # of the largest moment, which is far below float32's rounding


def eigenvectors_of(moments: Tensor) -> Tensor:
    """As columns, with the weakest first.

    On some processors LAPACK does not converge when many inputs are always zero, as a convolution's padding is.
    Adding a multiple of the identity mends that, and leaves the eigenvectors as they are. It comes second so that
    training a stored run again still gives the same bits.
    """
    try:
        return torch.linalg.eigh(moments).eigenvectors
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        identity = torch.eye(len(moments), dtype=moments.dtype, device=moments.device)
        return torch.linalg.eigh(moments + _SHIFT * moments.diagonal().max() * identity).eigenvectors
