"""Surface normals for clouds that come without them."""

import numpy as np
import torch

from linkconv import voxelize

CELL = 0.02  # metres. Neighbours are taken among voxels, so that a dense scan's planes are not fitted to its noise.
NEIGHBOURS = 16
CHUNK = 2**16


def estimate_normals(xyz: np.ndarray) -> np.ndarray:
    """Unit normals (N, 3), by PCA of each point's neighbours. They face the cloud's middle, as a room's do."""
    from scipy.spatial import KDTree

    if not len(xyz):
        return np.zeros((0, 3), np.float32)
    middle = (xyz.min(0).astype(np.float64) + xyz.max(0)) / 2
    voxels, inverse = voxelize(torch.from_numpy((xyz - middle).astype(np.float32)), CELL)
    centres = voxels.features.numpy()
    tree, normals = KDTree(centres, balanced_tree=False), np.empty_like(centres)
    for start in range(0, len(centres), CHUNK):
        part, ranks = slice(start, start + CHUNK), range(1, min(NEIGHBOURS, len(centres)) + 1)
        near = centres[tree.query(centres[part], list(ranks), workers=torch.get_num_threads())[1]]
        near -= near.mean(1, keepdims=True)
        normals[part] = np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][:, :, 0]
    normals[(normals * centres).sum(1) > 0] *= -1
    return normals[inverse.numpy()]
