"""Runs Python functions that release the GIL on the kernels' own threads."""

import ctypes
import sys
from collections.abc import Callable

from serialize_pc._launch import _openmp_entry, thread_pool

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Parallel = ctypes.CFUNCTYPE(None, _Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)


def for_each(work: Callable[[int], None], count: int, threads: int) -> None:
    """`work(index)` for each index below `count`. A pool's threads would have to share cores with torch's idle ones."""
    indices, errors, threads = iter(range(count)), [], min(threads, count)

    def drain(_: object = None) -> None:
        try:
            for index in indices:
                work(index)
        except BaseException as error:  # ctypes would print it and go on
            errors.append(error)

    if threads > 1 and "torch" in sys.modules and _openmp_entry():
        _Parallel(_openmp_entry())(_Task(drain), None, threads, 0)
    else:
        pending = [thread_pool().submit(drain) for _ in range(threads - 1)]
        drain()
        for future in pending:
            future.result()
    if errors:
        raise errors[0]
