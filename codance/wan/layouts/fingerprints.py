"""Digests of a model's weights. They sample both ends of each tensor, and so are quick at 14B."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from codance.core.fingerprint import fingerprint
from codance.wan.layouts.tensors import StoredTensor, opened


def values_fingerprint(tensors: Mapping[str, StoredTensor]) -> str:
    """A digest of the values in bfloat16. It survives resharding and casting to that, but no other rounding."""
    ends = _ends(tensors)
    return fingerprint(
        {key: fingerprint(shape, each.bfloat16().float().numpy().tobytes()) for key, shape, each in ends}
    )


def signs_fingerprint(tensors: Mapping[str, StoredTensor]) -> str:
    """A digest of the signs alone. Rounding keeps a sign, even that of a zero, so float16 and fp8 copies share it."""
    ends = _ends(tensors)
    return fingerprint({key: fingerprint(shape, np.signbit(each.numpy()).tobytes()) for key, shape, each in ends})


def _ends(tensors: Mapping[str, StoredTensor]) -> Iterator[tuple[str, tuple[int, ...], Any]]:
    by_file = defaultdict(list)
    for key, tensor in tensors.items():
        if tensor.shape:
            by_file[tensor.file].append((key, tensor))
    for file, entries in by_file.items():
        with opened(file) as source:
            yield from [(key, tensor.shape, tensor.ends(source)) for key, tensor in entries]
