"""The curves beside `hilbertsfc`, which needs Python 3.12. Its Hilbert curve is another one, of the same cost."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.harness import INSTALLED, WRITTEN, Bench, Peer, Row
from serialize_pc import encode, serialize

DEPTH = 12  # 205 m at 5 cm
ANOTHER_CURVE = "its Hilbert curve visits the octants in another order, at the same cost"


def run(bench: Bench) -> Iterator[Row]:
    cells = (bench.points[:, :3] / 0.05).floor().int()
    cells = (cells - cells.amin(0)).clamp_(max=2**DEPTH - 1)
    peer = None
    if not bench.on_gpu and importlib.util.find_spec("hilbertsfc"):
        import hilbertsfc as peer
        import numba

        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    for rows in (cells, cells.repeat(4_000_000 // len(cells) + 1, 1)[:4_000_000], cells[:1000]):
        x, y, z = np.ascontiguousarray(rows.cpu().numpy().T)  # the peer's own layout
        peers = _encoders(peer, x, y, z) if peer else []
        target = 2 if len(rows) > 1000 else None
        yield bench.versus(
            f"Hilbert encoding, {len(rows):,} points", lambda rows=rows: encode(rows, depth=DEPTH), peers, target
        )

    x, y, z = np.ascontiguousarray(cells.cpu().numpy().T)

    def four_orders(parallel):
        for curve in (peer.morton_encode_3d, peer.hilbert_encode_3d):
            for axes in ((x, y, z), (y, x, z)):
                order = np.argsort(curve(*axes, nbits=DEPTH, parallel=parallel))
                np.empty_like(order)[order] = np.arange(len(order))

    peers = [
        Peer(f"hilbertsfc and `numpy.argsort`, {name}", WRITTEN, partial(four_orders, mode), differs=ANOTHER_CURVE)
        for mode, name in _MODES.items()
    ]
    yield bench.versus(
        "four orders: encode, sort, invert", lambda: serialize(cells, depth=DEPTH), peers if peer else [], 2.5
    )


_MODES = {True: "parallel", False: "serial"}


def _encoders(peer, *axes):
    encode = partial(peer.hilbert_encode_3d, *axes, nbits=DEPTH)
    return [
        Peer(f"hilbertsfc, {name}", INSTALLED, partial(encode, parallel=mode), differs=ANOTHER_CURVE)
        for mode, name in _MODES.items()
    ]
