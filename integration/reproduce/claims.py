"""The papers' claims at the scale of two CPU cores: each a comparison of two sides, over three seeds."""

import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from integration.reproduce.runs import Run, Workshop
from lidar_models import create_model, evaluate
from lidar_models.datasets import SemanticKITTI
from lidar_models.engine.model_folder import load_model

SEEDS = 0, 1, 2
LARGE = "car", "truck", "other-vehicle", "building"
SMALL = "bicycle", "motorcycle", "person", "pole", "traffic-sign"
UNVALIDATED = {"validations": 0}


@dataclass(frozen=True)
class Side:
    runs: Sequence[Run]
    settings: Mapping[str, Any] = field(default_factory=dict)  # for scoring
    ensemble: bool = False


@dataclass(frozen=True)
class Claim:
    text: str
    authors: str
    first: Side  # which should score more
    second: Side
    metric: str | Sequence[str] = "miou"  # or the classes to take the mean IoU of


def seeded(name: str, recipe: str, data: str, settings: Mapping[str, Any], init: Sequence[Run] = ()) -> list[Run]:
    """Where labels are withheld, each seed has its own choice of them."""
    keys = ["seed", *["semi.split_seed"] * ("semi.label_share" in settings)]
    return [
        Run(f"{name}-{n}", recipe, data, {**settings, **dict.fromkeys(keys, n)}, init[n] if init else None)
        for n in SEEDS
    ]


LINK = seeded("link", "link-semantickitti-small", "real-semantickitti", {})


def _link() -> Iterator[Claim]:
    sides = Side(LINK), Side(seeded("minkunet", "minkunet-semantickitti-small", "real-semantickitti", UNVALIDATED))
    yield Claim("LinK beats MinkUNet, in mIoU", "70.7, 68.0", *sides)
    yield Claim("… on large objects", "truck 52.9, 43.3", *sides, LARGE)
    yield Claim("… less so on small ones", "person 72.3, 70.2", *sides, SMALL)


def _ptv3() -> Iterator[Claim]:
    one, three = (
        seeded(f"ptv3-{name}", "ptv3-semantickitti-small", "drives", UNVALIDATED | {"steps": 400, "past_frames": past})
        for name, past in (("one-frame", 0), ("three-frames", 2))
    )
    yield Claim("PTv3 on three frames beats one, in mIoU", "74.80, 72.13", Side(three), Side(one))
    yield Claim("The ensemble of three seeds beats one model", "not given apart", Side(one, ensemble=True), Side(one))


def _lasernet() -> Iterator[Claim]:
    full, means = (
        seeded(name, "lasernet-simulated-small", "boxes", UNVALIDATED | {"steps": 1500, "model.uncertainty": uncertain})
        for name, uncertain in (("lasernet", True), ("lasernet-means", False))
    )
    fixed, metric = {"model.nms": "fixed"}, "vehicle/bev@0.7"
    yield Claim(
        "LaserNet with uncertainty beats without, in vehicle AP", "80.92, 77.05", Side(full, fixed), Side(means), metric
    )
    unshifted = Side(full, fixed | {"model.mean_shift": False})
    yield Claim("Mean shift beats none", "80.92, 80.22", Side(full, fixed), unshifted, metric)
    yield Claim("Adaptive NMS beats a fixed IoU", "85.34, 81.80", Side(full), Side(full, fixed), metric)


def _lasermix() -> Iterator[Claim]:
    authors = {"fidnet": (58.8, 52.2, 53.1), "cylinder3d": (60.0, 56.1, 57.1)}
    names = {"fidnet": "FIDNet", "cylinder3d": "Cylinder3D"}
    for network, (mixed, *others) in authors.items():
        for data, share in ("real-semantickitti", 0.1), ("streets", 0.05):
            recipe, settings = f"lasermix-{network}-semantickitti-small", {"validations": 1, "semi.label_share": share}
            ours, *baselines = (
                Side(seeded(f"{network}-{data}-{method}", recipe, data, settings | {"semi.method": method}))
                for method in ("lasermix", "supervised", "mean-teacher")
            )
            for name, figure, side in zip(("supervised training", "MeanTeacher"), others, baselines, strict=True):
                yield Claim(f"LaserMix beats {name}, on {names[network]}", f"{mixed}, {figure}", ours, side)


def _pimae() -> Iterator[Claim]:
    pimae, few = seeded("pimae", "pimae-rgbd-small", "rooms", UNVALIDATED | {"steps": 1200}), {"semi.label_share": 0.02}
    pretrained, scratch = (
        Side(seeded(f"3detr-{name}", "3detr-sunrgbd-small", "rooms", UNVALIDATED | few | {"steps": 600}, init))
        for name, init in (("pretrained", pimae), ("scratch", ()))
    )
    yield Claim(
        "Pre-trained 3DETR beats scratch with few labels, in AP25", "59.4, 58.7, with all", pretrained, scratch, "ap25"
    )


CLAIMS: dict[str, Callable[[], Iterator[Claim]]] = {
    "link": _link,
    "ptv3": _ptv3,
    "lasernet": _lasernet,
    "lasermix": _lasermix,
    "pimae": _pimae,
}
KERNELS = "link-kernels"
HEADER = "| Claim | The authors' | Ours | Beside | Data | Verdict | `claims` |\n|---|---|--:|--:|---|---|---|"


def report(shop: Workshop, name: str) -> Iterator[str]:
    """Rows of the table."""
    if name == KERNELS:
        yield from _kernel_costs(shop)
        return
    for claim in CLAIMS[name]():
        first, second = (_values(shop, side, claim.metric) for side in (claim.first, claim.second))
        data = "real" if claim.first.runs[0].data.startswith("real-") else "simulated"
        yield _line(claim.text, claim.authors, spread(first), spread(second), data, verdict(first, second), f"`{name}`")


def verdict(first: Sequence[float], second: Sequence[float]) -> str:
    """A gap between the means counts only if it exceeds both sides' range over the seeds."""
    gap = statistics.mean(first) - statistics.mean(second)
    word = "inconclusive" if abs(gap) <= max(np.ptp(first), np.ptp(second)) else "holds" if gap > 0 else "**disagrees**"
    return f"{gap:+z.1f}: {word}"


def spread(values: Sequence[float]) -> str:
    return f"{statistics.mean(values):.1f}" + f" ({min(values):.1f}–{max(values):.1f})" * (len(values) > 1)


def scores_of(shop: Workshop, runs: Sequence[Run], settings: Mapping[str, Any]) -> dict[str, Any]:
    folders = tuple(shop.make(run) for run in runs)
    return _evaluated(folders, shop.folder(runs[0].data), json.dumps(settings), shop.device)


@functools.cache
def _evaluated(folders: tuple, data: Any, settings: str, device: str | None) -> dict[str, Any]:
    return evaluate(load_model(folders, device=device, settings=json.loads(settings)), data)


def _values(shop: Workshop, side: Side, metric: str | Sequence[str]) -> list[float]:
    groups = [side.runs] if side.ensemble else [[run] for run in side.runs]
    scores = [scores_of(shop, runs, side.settings) for runs in groups]
    return [own[metric] if isinstance(metric, str) else statistics.mean(map(own["iou"].get, metric)) for own in scores]


def _kernel_costs(shop: Workshop) -> Iterator[str]:
    """The published LinK UNet with random weights, on a whole scan. The sizes take turns."""
    cloud, times = (
        SemanticKITTI(shop.folder("real-semantickitti")).scans("train")[0].cloud,
        {2: [], 3: [], 5: [], 7: []},
    )
    for seed in SEEDS:
        for size, own in times.items():
            torch.manual_seed(seed)
            model = create_model("link-cos-semantickitti", settings={"model.block_size": size})
            own.append(min(_milliseconds(model, cloud) for _ in range(4)))
    for size in 3, 5, 7:
        gap, noise = (
            statistics.mean(times[size]) - statistics.mean(times[2]),
            max(np.ptp(times[size]), np.ptp(times[2])),
        )
        outcome = f"{gap:+.1f}: " + ("no cost beyond the spread" if gap <= noise else "**it costs more**")
        text = f"A 3 × {size} kernel costs no more than 3 × 2, in ms"
        yield _line(text, "no timing", spread(times[size]), spread(times[2]), "real", outcome, f"`{KERNELS}`")


def _milliseconds(model: Any, cloud: Any) -> float:
    start = time.perf_counter()
    model.predict(cloud)
    return 1000 * (time.perf_counter() - start)


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
