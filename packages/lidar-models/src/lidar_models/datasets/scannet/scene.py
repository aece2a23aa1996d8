"""One scene of ScanNet v2 as it is released: a mesh, and the labels of its vertices."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.files.errors import import_extra, naming
from lidar_models.structures.cloud import Cloud

CATEGORY_TABLE = "scannetv2-labels.combined.tsv"


def read_mesh(scene: Path) -> Cloud:
    """The vertices, with colours and normals. The scene's `axisAlignment` is not applied."""
    path = scene / f"{scene.name}_vh_clean_2.ply"
    mesh = _read_ply(path)
    with naming(path):
        xyz = np.asarray(mesh["vertices"], np.float32)
        normals = None if mesh.get("faces") is None else vertex_normals(xyz, np.asarray(mesh["faces"]))
        return Cloud(xyz, colors=np.array(mesh["vertex_colors"][:, :3]), normals=normals)


def vertex_normals(xyz: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Pointcept's rule: the sum of the adjoining triangles' normals, weighted by area. A lone vertex gets 0."""
    first, second, third = xyz[faces.T]
    weighted = np.cross(second - first, third - first) / 2
    sums = np.stack([np.bincount(faces.ravel(), np.repeat(axis, 3), len(xyz)) for axis in weighted.T], axis=1)
    return (sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-8)).astype(np.float32)


def label_file(scene: Path) -> Path:
    """The labelled mesh, unless only the annotation's JSON files were downloaded."""
    mesh, objects = scene / f"{scene.name}_vh_clean_2.labels.ply", scene / f"{scene.name}.aggregation.json"
    return objects if objects.exists() and not mesh.exists() else mesh


def read_nyu40_ids(scene: Path) -> np.ndarray:
    """(N,) with 0 for a vertex that has no label."""
    path = label_file(scene)
    if path.suffix == ".ply":
        mesh = _read_ply(path)
        with naming(path):
            return mesh["metadata"]["_ply_raw"]["vertex"]["data"]["label"].ravel().astype(np.int64)
    return read_category_ids(scene, "nyu40id")


def read_category_ids(scene: Path, column: str) -> np.ndarray:
    """(N,) each vertex's id in a column of the category table, from the annotation's JSON files; 0 for none."""
    ids = read_categories(scene.parent.parent / CATEGORY_TABLE, column)
    objects, categories = read_objects(scene)
    return np.array([*(ids.get(category, 0) for category in categories), 0])[objects]


def read_objects(scene: Path) -> tuple[np.ndarray, list[str]]:
    """Each vertex's object (N,), or -1, and each object's raw category."""
    path = scene / f"{scene.name}_vh_clean_2.0.010000.segs.json"
    with naming(path):
        segments, inverse = np.unique(json.loads(path.read_bytes())["segIndices"], return_inverse=True)
    path = scene / f"{scene.name}.aggregation.json"
    with naming(path):
        groups, owners = json.loads(path.read_bytes())["segGroups"], np.full(len(segments), -1)
        for number, group in enumerate(groups):
            owners[np.isin(segments, group["segments"])] = number
        return owners[inverse], [group["label"] for group in groups]


def read_categories(path: Path, column: str = "nyu40id") -> Mapping[str, int]:
    """Each raw category's NYU40 id, or with "id" ScanNet's own."""
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; download it, or each scene's _vh_clean_2.labels.ply")
    with naming(path), path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
        return {row["raw_category"]: int(row[column] or 0) for row in reversed(rows)}  # the first row counts


def _read_ply(path: Path) -> dict[str, Any]:
    """trimesh's parser alone, since building a mesh would merge and reorder vertices."""
    ply = import_extra("trimesh.exchange.ply", "ply")
    with path.open("rb") as file, naming(path):
        return ply.load_ply(file, fix_texture=False, skip_materials=True)
