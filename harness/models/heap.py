"""Hands freed memory back, which glibc would keep in the gaps between tensors of changing sizes."""

import ctypes
import platform
from functools import cache


def trim_heap() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
