"""serialize-pc's layers and linkconv's convolution, wired as Point Transformer V3, give the authors' outputs."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from linkconv import SparseTensor, submanifold_conv3d
from serialize_pc.nn import Level, SerializedAttention, SerializedPooling, SerializedUnpooling

UNPOOLING = {"proj": "proj.0", "norm": "proj.1", "skip_proj": "proj_skip.0", "skip_norm": "proj_skip.1"}


@pytest.mark.parametrize("case", ["current", "v151", "v151_nonflash_rpe"])
@torch.no_grad()
def test_pieces_equal_the_authors(samples, case):
    golden, rpe = np.load(samples / "golden/ptv3_tiny.npz"), case.endswith("rpe")
    config = json.loads(str(golden["config"]))
    state = {
        key.split("/")[1].removeprefix("backbone."): torch.from_numpy(golden[key]) for key in golden if "state/" in key
    }

    def pair(name):
        return state[f"{name}.weight"], state.get(f"{name}.bias")

    def load(module, prefix, names):
        parts = {key: key.partition(".") for key in module.state_dict()}
        module.load_state_dict(
            {key: state[f"{prefix}.{names.get(a, a)}{dot}{b}"] for key, (a, dot, b) in parts.items()}
        )
        return module.eval()

    def convolve(x, level, name):
        weight, bias = pair(name)
        voxels = SparseTensor(x, torch.cat([level.batch[:, None], level.cells], dim=1))
        return submanifold_conv3d(voxels, weight.permute(1, 2, 3, 4, 0), bias).features

    def norm(x, name):
        return F.layer_norm(x, x.shape[1:], *pair(name))

    def blocks(x, source, level, side, stage):
        for index in range(config[f"{side}_depths"][stage]):
            name, heads = f"{side}.{side}{stage}.block{index}", config[f"{side}_num_head"][stage]
            attention = SerializedAttention(x.shape[1], heads, patch_size=128, order_index=index, rpe=rpe)
            if rpe:  # the authors' non-flash path shrinks patches to the smallest cloud
                attention.patch_size = min(128, int(level.batch.bincount().min()))
            load(attention, f"{name}.attn", {"position_table": "rpe.rpe_table"})
            x = x + norm(F.linear(convolve(source, level, f"{name}.cpe.0"), *pair(f"{name}.cpe.1")), f"{name}.cpe.2")
            x = x + attention(norm(x, f"{name}.norm1.0"), level)
            hidden = F.gelu(F.linear(norm(x, f"{name}.norm2.0"), *pair(f"{name}.mlp.0.fc1")))
            mixed = F.linear(hidden, *pair(f"{name}.mlp.0.fc2"))
            x = x + mixed
            source = x if case == "current" else mixed
        return x

    batch = torch.repeat_interleave(torch.from_numpy(np.diff(golden["input/offset"], prepend=0)))
    level, skips = Level.of(torch.from_numpy(golden["input/grid_coord"]), batch, depth=7), []
    x = convolve(torch.from_numpy(golden["input/feat"]), level, "embedding.stem.conv")
    x = F.gelu(load(torch.nn.BatchNorm1d(x.shape[1], eps=1e-3), "embedding.stem.norm", {})(x))
    for stage, channels in enumerate(config["enc_channels"]):
        if stage:
            pool = load(SerializedPooling(x.shape[1], channels), f"enc.enc{stage}.down", {"norm": "norm.0"})
            y, coarse, parents = pool(x, level)
            skips.append((x, level, parents))
            x, level = y, coarse
        assert level.patches(128).positions.tolist() == golden[f"trace/enc{stage}/pad"].tolist()
        x = blocks(x, x, level, "enc", stage)
    for stage, (skip, level, parents) in reversed(list(enumerate(skips))):
        unpool = SerializedUnpooling(x.shape[1], skip.shape[1], config["dec_channels"][stage])
        x = blocks(*load(unpool, f"dec.dec{stage}.up", UNPOOLING)(x, skip, parents), level, "dec", stage)
    torch.testing.assert_close(x, torch.from_numpy(golden[f"{case}/feat"]), rtol=0, atol=1e-4)
