"""What makes any recipe run in a second: tiny data in its official layout, and a narrow network."""

import json
import shutil
from functools import partial

import numpy as np

import synthetic_datasets
from lidar_models.datasets.coco.export import export_coco
from lidar_models.datasets.few_shot import splits as few_shot_splits
from lidar_models.recipes import RECIPES
from lidar_models.simulator import simulate
from lidar_models_fixtures import TINY_SENSOR, narrow

_RESNET = {"stem": 8, "widths": [8, 8, 8], "depths": [1, 1, 1], "weights": None}
_FEW_LAYERS = {"decoder_depth": 2, "decoder_hidden": 16}
# Those that PiMAE's layers move to keep their widths and depths.
_NETWORKS = {
    "lasernet": {"channels": [8, 8], "blocks": 1, "width": 96, "sensor": "hdl32e", "min_score": 0},
    "centerpoint": {"voxel_edges": [0.8, 0.8, 0.5], "min_score": 0, "max_kept": 9}
    | {"neck_channels": [16, 16], "neck_out_channels": 16},
    "3detr": {"points": 128, "tokens": 16, "queries": 8, "min_points": 0} | _FEW_LAYERS,
    "groupfree3d": {"points": 128, "centres": [32, 16, 8], "queries": 8, "min_points": 0} | _FEW_LAYERS
    | {"radii": [0.3, 0.6, 1], "neighbours": [4] * 3, "group_channels": [[16]] * 3},
    "detr": {"backbone": _RESNET, "weights": None, "short_side": 64, "queries": 9} | _FEW_LAYERS,
    "monodetr": {"backbone": _RESNET, "image_size": [64, 96], "encoder_depth": 1, "decoder_depth": 2, "min_score": 0},
    "few-shot": {"image_size": 32, "episodes": 5},
    "pimae": {"points": 128, "samples": 64, "groups": 8, "group_size": 4, "image_size": [32, 32]},
}  # fmt: skip


def tiny_settings(name):
    recipe = RECIPES[name]
    network = {"model": _NETWORKS[recipe.model.name]} if recipe.model.name in _NETWORKS else narrow(name)
    if recipe.model.name == "ptv3" and recipe.dataset in ("s3dis", "scannet", "scannet200"):
        # Voting runs the network once for each point of the fullest voxel, so rooms need small voxels.
        network = {"model": network["model"] | {"voxel_size": 0.05}}
    shorter = {"steps": 2, "batch_size": 2, "validations": 0, "precision": "32-true", "tta.votes": 2}
    return network | shorter | {"image_augmentation.short_sides": None}


def _simulated(layout, folder, **options):
    simulate(folder, format=layout, **{"train_scenes": 4, "val_scenes": 2, "frames": 1} | options)


def _semantickitti(folder):
    _simulated("semantickitti", folder, sensor=TINY_SENSOR)
    shutil.copytree(folder / "sequences/08/velodyne", folder / "sequences/11/velodyne")
    for labels in list(folder.glob("sequences/*/labels")):
        shutil.copytree(labels, labels.with_name("scribbles"))


def _kitti(folder):
    _simulated("kitti", folder, sensor=TINY_SENSOR)
    shutil.copytree(folder / "training", folder / "testing", ignore=shutil.ignore_patterns("label_2"))


def _scannet(folder):
    synthetic_datasets.write_scannet(folder)
    for scene in folder.glob("scans/*"):
        (scene / f"{scene.name}.txt").write_text("axisAlignment = 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1")


def _waymo(folder):
    synthetic_datasets.write_waymo(folder)
    entry = {"account_name": "a@example.com", "unique_method_name": "A", "number_past_frames_exclude_current": 2}
    (folder / "waymo-submission.json").write_text(json.dumps(entry))


def _coco(folder):
    _simulated("sunrgbd", folder.with_name("rooms-for-coco"))
    export_coco(folder.with_name("rooms-for-coco"), folder)


def _cifar(folder):
    rows = np.random.default_rng(0).integers(256, size=(600, 3074), dtype=np.uint8)
    rows[:, 1] = np.arange(600) % 100
    synthetic_datasets.save(folder / "train.bin", rows.tobytes())


def _miniimagenet(folder):
    _simulated("glyphs", folder, train_scenes=100, val_scenes=0, frames=6)
    for glyph, name in zip(sorted(folder.glob("*/*")), sum(few_shot_splits.MINI_IMAGENET.values(), ()), strict=True):
        glyph.rename(folder / name)


_WRITERS = {
    ("semantickitti", "scribblekitti"): _semantickitti,
    ("kitti", "simulated", "kitti-images"): _kitti,
    ("nuscenes", "nuscenes-lidarseg"): partial(_simulated, "nuscenes", train_scenes=2, val_scenes=1, frames=2),
    ("waymo",): _waymo,
    ("scannet", "scannet200", "scannet-boxes"): _scannet,
    ("s3dis",): synthetic_datasets.write_s3dis,
    ("sunrgbd", "rgbd"): partial(_simulated, "sunrgbd"),
    ("coco",): _coco,
    ("cifar-fs", "fc100"): _cifar,
    ("miniimagenet",): _miniimagenet,
    ("folders",): partial(_simulated, "glyphs", val_scenes=5, frames=6),
}


def write_layouts(root):
    """A folder for each data set's name."""
    for names, write in _WRITERS.items():
        write(root / names[0])
    return {name: root / names[0] for names in _WRITERS for name in names}
