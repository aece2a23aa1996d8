"""The authors' figures, each with the runs, the split and the way of scoring that should give it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from integration.reproduce.runs import Run
from lidar_models.recipes import RECIPES

# The frames in each whole split. A score on any other number is not comparable.
SIZES = {
    "semantickitti": 4071, "scribblekitti": 4071, "nuscenes": 6019, "nuscenes-lidarseg": 6019, "waymo": 5976,
    "scannet": 312, "scannet200": 312, "scannet-boxes": 312, "s3dis": 68, "sunrgbd": 5050, "coco": 5436,
    "kitti-images": 3769, "cifar-fs": 12_000, "fc100": 12_000, "miniimagenet": 12_000,
}  # fmt: skip
S3DIS_ROOMS = 272
FOR_SERVER = {"train_split": "trainval", "validations": 0, "keep": "last"}


@dataclass(frozen=True)
class Row:
    label: str
    figures: Mapping[str, float] = field(hash=False)  # the authors', by the key that `evaluate` gives ours
    runs: tuple[Run, ...] = ()  # several form an ensemble, unless they are `folds`
    split: str = "val"
    on_server: bool = False  # whether only the benchmark's server can score it
    tta: bool = False
    level: str = "points"  # or "pixels", "voxels", "boxes" or "pictures"
    folds: bool = False  # each run is scored on its own `val_split`, and the counts are pooled
    note: str = ""  # printed beside the figures; with no runs, why there can be none

    @property
    def tolerance(self) -> float:
        return 0.5 if self.runs[0].imported else 1.0


def run(
    recipe: str, settings: Mapping[str, Any] | None = None, *, init: Run | None = None, imported: bool = False
) -> Run:
    """Named after all that tells it apart, so that rows and tables share runs."""
    settings = dict(settings or {})
    words = [
        f"{key.rpartition('.')[2]}-{_word(value)}"
        for key, value in settings.items()
        if key not in ("validations", "keep")
    ]
    words += ["released"] * imported + ([] if init is None else [f"from-{init.name}"])
    return Run("_".join([recipe, *words]), recipe, RECIPES[recipe].dataset, settings, init, imported)


def _word(value: Any) -> str:
    return "-".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def _scored(label: str, figures: Any, *runs: Run, keys: tuple[str, ...] = ("miou",), **options: Any) -> Row:
    return Row(
        label, dict(zip(keys, figures if isinstance(figures, tuple) else (figures,), strict=True)), runs, **options
    )


def _on_server(label: str, figures: Any, recipe: str, settings: Any = None, *, seeds: int = 1, **options: Any) -> Row:
    runs = (run(recipe, FOR_SERVER | (settings or {}) | ({"seed": seed} if seed else {})) for seed in range(seeds))
    return _scored(label, figures, *runs, split="test", on_server=True, **options)


def _link_segmentation() -> Iterator[Row]:
    released = {"link": 67.72, "link-cos": 67.50, "link-encoder": 67.33, "link-encoder-cos": 67.07}
    for name, figure in released.items():
        for imported in True, False:
            label = f"{name}, {'released weights' if imported else 'retrained'}"
            yield _scored(label, figure, run(f"{name}-semantickitti", imported=imported))
    for size, figure in {2: 66.9, 3: 67.3, 5: 67.5, 7: 67.2}.items():
        settings = {} if size == 7 else {"model.block_size": size}
        yield _scored(f"kernel 3 × {size}", figure, run("link-cos-semantickitti", settings))
    for name, figure in ("link", 70.7), ("minkunet", 68.0):
        yield _on_server(name, figure, f"{name}-semantickitti", tta=True, note="their voting is unpublished")


def _link_detection() -> Iterator[Row]:
    options, link = {"keys": ("nds", "map"), "level": "boxes"}, "link-centerpoint-nuscenes"
    yield _scored("LinK, released weights", (69.5, 63.6), run(link, imported=True), **options)
    yield _scored("LinK", (69.5, 63.6), run(link), **options)
    yield _scored("CenterPoint", (66.8, 59.6), run("centerpoint-nuscenes"), **options)
    larger = {"batch_size": 16, "scans_per_pass": 4}
    yield _on_server("LinK", (71.0, 66.3), link, larger, **options)
    yield _on_server("LinK, with TTA", (73.4, 69.8), link, larger, tta=True, **options)
    yield _on_server("CenterPoint", (65.5, 58.0), "centerpoint-nuscenes", note="theirs is an older model", **options)


def _ptv3() -> Iterator[Row]:
    for name, figure in {"nuscenes": 80.3, "scannet": 77.6, "scannet200": 35.3, "s3dis": 73.6}.items():
        weights = run(f"ptv3-{name}", {"model.generation": "v1.5.1"}, imported=True)
        yield _scored(f"{name}, released weights", figure, weights, tta=True)
        yield _scored(f"{name}, the released run", figure, run(f"ptv3-{name}"), tta=True)
    yield _scored("waymo, the released run", 71.2, run("ptv3-waymo"), tta=True)
    for name, figure in {"nuscenes": 80.4, "semantickitti": 70.8, "waymo": 71.3}.items():
        yield _scored(f"{name}, the paper", figure, run(f"ptv3-{name}"), tta=True)
    for name, figure in {"nuscenes": 82.7, "semantickitti": 74.2, "scannet": 77.9, "scannet200": 37.8}.items():
        yield _on_server(
            f"{name}, the paper", figure, f"ptv3-{name}", tta=True, note="their training split is unstated"
        )
    folds = (run("ptv3-s3dis", {"train_split": f"not-area{area}", "val_split": f"area{area}"}) for area in range(1, 7))
    yield _scored("s3dis, the paper", 77.7, *folds, split="six folds", folds=True, tta=True)
    for size, figure in {16: 75.0, 128: 76.6, 256: 76.8, 1024: 77.3, 4096: 77.1}.items():
        settings = {} if size == 1024 else {"model.patch_size": size}
        yield _scored(f"scannet, patches of {size}", figure, run("ptv3-scannet", settings), tta=True)
    yield Row("every row with PPT", {}, note="training on several data sets at once is not part of this library")


def _ptv3_extreme() -> Iterator[Row]:
    for recipe, val, test in ("ptv3-waymo", 72.13, 70.68), ("ptv3-extreme-waymo", 74.80, 72.76):
        yield _scored(recipe, val, run(recipe), tta=True)
        yield _on_server(
            f"{recipe}, three models", test, recipe, seeds=3, tta=True, note="their training split is unstated"
        )


def _lasernet() -> Iterator[Row]:
    keys = tuple(f"Car/bev/{level}" for level in ("easy", "moderate", "hard"))
    note = "they trained on an unpublished 5,985 of the 7,481 frames"
    yield _on_server("KITTI", (78.25, 73.77, 66.47), "lasernet-kitti", keys=keys, level="boxes", note=note)
    yield Row(
        "ATG4D, and its ablations",
        {"vehicle": 85.34, "bike": 61.93, "pedestrian": 80.37},
        level="boxes",
        note="the data set is private",
    )
    yield Row(
        "Waymo",
        {"vehicle": 52.1, "pedestrian": 63.4},
        level="boxes",
        note="a third party's figures; Waymo's boxes are not read",
    )


# On nuScenes, SemanticKITTI and ScribbleKITTI, each at 1, 10, 20 and 50% of the labels.
_LASERMIX = {
    ("fidnet", "supervised"): "38.3 57.5 62.7 67.6  36.2 52.2 55.9 57.2  33.1 47.7 49.9 52.5",
    ("fidnet", "mean-teacher"): "42.1 60.4 65.4 69.4  37.5 53.1 56.1 57.4  34.2 49.8 51.6 53.3",
    ("fidnet", "cbst"): "40.9 60.5 64.3 69.3  39.9 53.4 56.1 56.9  35.7 50.7 52.7 54.6",
    ("fidnet", "cutmix-seg"): "43.8 63.9 64.8 69.8  37.4 54.3 56.6 57.6  36.7 50.7 52.9 54.3",
    ("fidnet", "cps"): "40.7 60.8 64.9 68.0  36.5 52.3 56.3 57.4  33.7 50.0 52.8 54.6",
    ("fidnet", "lasermix"): "49.5 68.2 70.6 73.0  43.4 58.8 59.4 61.4  38.3 54.4 55.6 58.7",
    ("cylinder3d", "supervised"): "50.9 65.9 66.6 71.2  45.4 56.1 57.8 58.7  39.2 48.0 52.1 53.8",
    ("cylinder3d", "mean-teacher"): "51.6 66.0 67.1 71.7  45.4 57.1 59.2 60.0  41.0 50.1 52.8 53.9",
    ("cylinder3d", "cbst"): "53.0 66.5 69.6 71.6  48.8 58.3 59.4 59.7  41.5 50.6 53.3 54.5",
    ("cylinder3d", "cps"): "52.9 66.3 70.0 72.5  46.7 58.7 59.6 60.5  41.4 51.8 53.9 54.8",
    ("cylinder3d", "lasermix"): "55.3 69.9 71.8 73.2  50.6 60.0 61.9 62.3  44.2 53.7 55.1 56.8",
}
_OTHER_MIXES = {"mixup": (61.6, 52.9, 48.3), "cutout": (63.2, 54.2, 50.2), "cutmix": (64.9, 56.4, 52.1)}
_MIXED_SETS = "nuscenes", "semantickitti", "scribblekitti"


def _lasermix() -> Iterator[Row]:
    def row(network: str, data: str, method: str, share: float, figure: float, mix: str = "") -> Row:
        settings = {"semi.method": method, "semi.label_share": share} | ({"mixing.kind": mix} if mix else {})
        label, level = f"{network}, {data}, {share:.0%}, {mix or method}", "pixels" if network == "fidnet" else "voxels"
        scan_list = f"{data}_{round(100 * share)}pct.txt" if share < 1 else None
        return _scored(
            label, figure, replace(run(f"lasermix-{network}-{data}", settings), scan_list=scan_list), level=level
        )

    cells = [(data, share) for data in _MIXED_SETS for share in (0.01, 0.1, 0.2, 0.5)]
    for (network, method), figures in _LASERMIX.items():
        for (data, share), figure in zip(cells, figures.split(), strict=True):
            yield row(network, data, method, share, float(figure))
    for data, figure in ("nuscenes", 72.1), ("semantickitti", 61.4):
        yield row("fidnet", data, "supervised", 1, figure)
    for mix, figures in _OTHER_MIXES.items():
        for data, figure in zip(_MIXED_SETS, figures, strict=True):
            yield row("fidnet", data, "lasermix", 0.1, figure, mix)


_AP = {"keys": ("ap25", "ap50"), "level": "boxes"}
_EPISODES = {"keys": ("5-way 1-shot/accuracy", "5-way 5-shot/accuracy"), "level": "pictures", "split": "test"}
_PIMAE = run("pimae-sunrgbd")
_SWAPPED_ROOMS = "the authors' loader swaps a room with no boxes for another, in validation too"


def _pimae() -> Iterator[Row]:
    for recipe, stock_depth, stock, scratch, pretrained in (
        ("3detr-sunrgbd", 3, (58.0, 30.3), (58.7, 31.7), (59.4, 33.2)),
        ("3detr-scannet", 3, (62.1, 37.9), (59.7, 40.0), (62.6, 39.4)),
        ("groupfree3d-sunrgbd", 0, (63.0, 45.2), (61.2, 44.7), (64.6, 46.2)),
        ("groupfree3d-scannet", 0, (67.3, 48.9), (65.5, 47.4), (67.6, 49.7)),
    ):
        yield _scored(f"{recipe}, stock", stock, run(recipe, {"model.encoder_depth": stock_depth}), **_AP)
        note = _SWAPPED_ROOMS if recipe.startswith("3detr") else ""
        yield from _before_and_after(recipe, scratch, pretrained, note=note, **_AP)
    coco, kitti = ("ap50", "ap75", "ap"), tuple(f"Car/3d/{level}" for level in ("easy", "moderate", "hard"))
    yield from _before_and_after("detr-scannet", (39.8, 26.2, 25.3), (46.5, 30.3, 29.5), keys=coco, level="boxes")
    yield from _before_and_after("monodetr-kitti", (23.1, 17.3, 14.5), (26.6, 18.8, 15.5), keys=kitti, level="boxes")
    yield from _before_and_after("few-shot-cifar-fs", (62.4, 76.6), (66.9, 80.7), **_EPISODES)
    yield from _before_and_after("few-shot-fc100", (37.3, 50.5), (39.0, 53.3), **_EPISODES)
    yield from _before_and_after("few-shot-miniimagenet", (50.1, 66.7), (55.3, 70.2), **_EPISODES)


def _before_and_after(recipe: str, scratch: Any, pretrained: Any, **options: Any) -> Iterator[Row]:
    yield _scored(f"{recipe}, scratch", scratch, run(recipe), **options)
    yield _scored(f"{recipe}, pre-trained", pretrained, run(recipe, init=_PIMAE), **options)


def _pimae_ablations() -> Iterator[Row]:
    for changes, figures in (
        ({}, (59.4, 33.2)),
        ({"cross_target": "none", "masking": "random"}, (58.0, 32.9)),
        ({"cross_target": "none", "masking": "uniform"}, (58.1, 32.6)),
        ({"cross_target": "none"}, (59.0, 33.0)),
        ({"cross_target": "pixels"}, (58.0, 31.6)),
        ({"mask_ratio": 0.5}, (58.7, 33.1)),
        ({"mask_ratio": 0.7}, (58.4, 33.0)),
        ({"mask_ratio": 0.8}, (57.5, 32.4)),
        ({"shared_decoder_depth": 0, "specific_decoder_depth": 3}, (58.0, 30.2)),
        ({"specific_decoder_depth": 3}, (58.1, 32.8)),
        ({"specific_depth": 2, "shared_depth": 2}, (57.5, 30.8)),
        ({"modalities": "points"}, (58.4, 32.3)),
    ):
        pimae = run("pimae-sunrgbd", {f"model.{name}": value for name, value in changes.items()})
        detector = run("3detr-sunrgbd", {"model.encoder_depth": 4} if "shared_depth" in changes else {}, init=pimae)
        label = ", ".join(f"{name} {value}" for name, value in changes.items()) or "as published"
        yield _scored(label, figures, detector, note=_SWAPPED_ROOMS, **_AP)
    images_alone = run("pimae-sunrgbd", {"model.modalities": "images"})
    yield _scored("modalities images", (66.3, 79.5), run("few-shot-cifar-fs", init=images_alone), **_EPISODES)


TABLES = {
    "link-segmentation": list(_link_segmentation()),
    "link-detection": list(_link_detection()),
    "ptv3": list(_ptv3()),
    "ptv3-extreme": list(_ptv3_extreme()),
    "lasernet": list(_lasernet()),
    "lasermix": list(_lasermix()),
    "pimae": list(_pimae()),
    "pimae-ablations": list(_pimae_ablations()),
}
