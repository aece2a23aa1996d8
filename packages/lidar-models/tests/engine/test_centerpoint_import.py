"""The network and its importer, against the published model rebuilt densely in the authors' own conventions."""

import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lidar_models import import_checkpoint
from lidar_models.engine.importers.centerpoint import convert_weights
from lidar_models.models.centerpoint import CenterPoint
from linkconv import LinKBlock, SparseTensor
from rangeview import box_iou_bev

CHANNELS = ("x", "y", "z", "intensity", "time")
GROUPS = [1, 2, 2, 1, 2, 2]
CLASSES = ("car", "truck", "construction_vehicle", "bus", "trailer", "barrier", "motorcycle", "bicycle", "pedestrian")
CLASSES += ("traffic_cone",)
WIDTHS, LOW, SIZE, GRID = (8, 6, 8, 10), np.array([-1.8, -1.2, -5]), np.array([0.075, 0.075, 0.2]), (48, 32, 40)
SMALL = {"bounds": (-1.8, -1.2, -5, 1.8, 1.2, 3), "stage_channels": WIDTHS, "neck_channels": (6, 8)}
SMALL |= {"neck_out_channels": 5, "head_channels": 7, "branch_channels": 4}


class Conv(nn.Conv3d):
    """spconv's layers on a dense grid (z, y, x) and its mask."""

    def forward(self, x, mask):
        if self.stride != (1, 1, 1):
            mask = F.max_pool3d(mask, self.kernel_size, self.stride, self.padding)
        return super().forward(x) * mask, mask


def normed(norm, x, mask):
    return norm(x) * mask


def conv_norm(inputs, outputs, kernel=3, stride=1, padding=1):
    return nn.ModuleList([Conv(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm3d(outputs, 1e-3)])


def run_conv_norm(layers, x, mask):
    x, mask = layers[0](x, mask)
    return normed(layers[1], x, mask), mask


class Res(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = Conv(width, width, 3, padding=1), Conv(width, width, 3, padding=1)
        self.bn1, self.bn2 = nn.BatchNorm3d(width, 1e-3), nn.BatchNorm3d(width, 1e-3)

    def forward(self, x, mask):
        y = normed(self.bn1, self.conv1(x, mask)[0], mask).relu()
        return (normed(self.bn2, self.conv2(y, mask)[0], mask) + x).relu()


class Elk(nn.Module):
    """The LinK block, pair by pair."""

    def __init__(self, width):
        super().__init__()
        self.pre_mix = nn.Sequential(nn.Linear(width, width, bias=False), nn.LayerNorm(width, 1e-6))
        self.pos_weight = nn.Sequential(nn.Linear(3, width, bias=False))
        self.local_mix = nn.ModuleList([nn.ParameterDict({"kernel": torch.randn(27, width, width) / width})])
        self.norm, self.norm_local = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)

    def forward(self, dense, mask):
        cloud, _, z, y, x = mask.nonzero().T
        rows, cells = dense[cloud, :, z, y, x], torch.stack([x, y, z], dim=1)
        theta = self.pos_weight(cells.to(rows))[:, : rows.shape[1] // 2].repeat(1, 2)
        together, blocks = cloud[:, None] == cloud, cells // 7
        window = together & ((blocks[:, None] - blocks).abs() <= 1).all(2)
        i, j = window.nonzero().T
        far = torch.zeros_like(rows).index_add(0, i, self.pre_mix(rows)[j] * (theta[j] - theta[i]).cos())
        padded, local = F.pad(dense, [1] * 6), 0
        for tap, kernel in enumerate(self.local_mix[0]["kernel"]):
            local = local + padded[cloud, :, z + tap // 9, y + tap // 3 % 3, x + tap % 3] @ kernel
        out = torch.zeros_like(dense)
        out[cloud, :, z, y, x] = (self.norm(far / window.sum(1, keepdim=True)) + self.norm_local(local)).relu()
        return out


def layers_2d(inputs, outputs, stride=1, *, eps=1e-5, kind=nn.Conv2d, kernel=3, padding=1, bias=True):
    return [kind(inputs, outputs, kernel, stride, padding, bias=bias), nn.BatchNorm2d(outputs, eps), nn.ReLU()]


class Authors(nn.Module):
    def __init__(self, link):
        super().__init__()
        self.link, self.backbone = link, nn.ModuleDict({"conv_input": conv_norm(5, WIDTHS[0])})
        for k, width in enumerate(WIDTHS, 1):
            if k > 1:
                self.backbone[f"down{k}"] = conv_norm(WIDTHS[k - 2], width, 3, 2, (0, 1, 1) if k == 4 else 1)
            self.backbone[f"conv{k}"] = nn.ModuleList([Res(width), Res(width)])
            if link:
                self.backbone.update({f"{name}{k}_tail": conv_norm(width, width) for name in ("conv", "elk")})
                self.backbone[f"elk{k}"] = Elk(width)
        self.backbone["extra_conv"] = conv_norm(width, width, (3, 1, 1), (2, 1, 1), 0)

        plain, blocks = {"eps": 1e-3, "bias": False}, nn.ModuleList()
        for inputs, outputs, stride in (2 * width, 6, 1), (6, 8, 2):
            rest = [layer for _ in range(5) for layer in layers_2d(outputs, outputs, **plain)]
            blocks.append(
                nn.Sequential(nn.ZeroPad2d(1), *layers_2d(inputs, outputs, stride, padding=0, **plain), *rest)
            )
        ups = [layers_2d(6, 5, kernel=1, padding=0, **plain)]
        ups += [layers_2d(8, 5, 2, kind=nn.ConvTranspose2d, kernel=2, padding=0, **plain)]
        self.neck = nn.ModuleDict({"blocks": blocks, "deblocks": nn.ModuleList(nn.Sequential(*up) for up in ups)})
        tasks = nn.ModuleList()
        for classes in GROUPS:
            sizes = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "hm": classes}
            branches = {name: nn.Sequential(*layers_2d(7, 4), nn.Conv2d(4, n, 3, 1, 1)) for name, n in sizes.items()}
            tasks.append(nn.ModuleDict(branches))
        self.bbox_head = nn.ModuleDict({"shared_conv": nn.Sequential(*layers_2d(10, 7)), "tasks": tasks})

        for module in self.modules():  # so that every weight matters, and the signal survives all the layers
            if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d | nn.LayerNorm):
                for name, value in module.state_dict().items():
                    if name in ("weight", "running_var", "bias", "running_mean"):
                        value.uniform_(*((0.7, 1.3) if name in ("weight", "running_var") else (-0.2, 0.2)))
            elif isinstance(module, nn.Conv2d | nn.Conv3d):
                module.weight.data *= 2.2
        self.double().eval()

    def map_of(self, clouds):
        x = torch.zeros(len(clouds), 5, 41, GRID[1], GRID[0], dtype=torch.float64)
        counts = torch.zeros_like(x[:, :1])
        for cloud, points in enumerate(clouds):
            for point in points:
                cell = np.floor((point[:3] - LOW) / SIZE).astype(int)
                if ((cell >= 0) & (cell < GRID)).all():
                    x[cloud, :, *cell[::-1]] += torch.from_numpy(point)
                    counts[cloud, :, *cell[::-1]] += 1
        x, mask, layers = x / counts.clamp(min=1), (counts > 0).double(), self.backbone
        for k in range(1, 5):
            x, mask = run_conv_norm(layers["conv_input" if k == 1 else f"down{k}"], x, mask)
            d = x.relu()
            x = layers[f"conv{k}"][1](layers[f"conv{k}"][0](d, mask), mask)
            if self.link:
                far = run_conv_norm(layers[f"elk{k}_tail"], layers[f"elk{k}"](d, mask), mask)[0]
                x = (run_conv_norm(layers[f"conv{k}_tail"], x, mask)[0] + far).relu()
        return run_conv_norm(layers["extra_conv"], x, mask)[0].relu().flatten(1, 2)

    def forward(self, clouds):
        fine = self.neck["blocks"][0](self.map_of(clouds))
        coarse = self.neck["deblocks"][1](self.neck["blocks"][1](fine))
        x = self.bbox_head["shared_conv"](torch.cat([self.neck["deblocks"][0](fine), coarse], dim=1))
        tasks = [{name: branch(x) for name, branch in task.items()} for task in self.bbox_head["tasks"]]
        return [task | {"hm": task["hm"].sigmoid(), "dim": task["dim"].exp()} for task in tasks]

    def flip_averaged(self, clouds):
        passes = []
        for sx, sy in (1, 1), (1, -1), (-1, 1), (-1, -1):
            passes.append(self([points * [sx, sy, 1, 1, 1] for points in clouds]))
            for task in passes[-1]:
                for sign, dim, axis in (sx, 3, 0), (sy, 2, 1):
                    if sign < 0:
                        task.update({name: value.flip(dim) for name, value in task.items()})
                        task["reg"][:, axis] = 1 - task["reg"][:, axis]
                        task["rot"][:, axis] *= -1
                        task["vel"][:, axis] *= -1
        return [{name: sum(task[name] for task in same) / 4 for name in same[0]} for same in zip(*passes, strict=True)]

    def checkpoint(self, layout=(0, 2, 3, 4, 1)):
        state = {}
        for name, value in self.state_dict().items():
            if not self.link:  # a plain stage holds its strided convolution, norm and ReLU, and then its blocks
                name = re.sub(r"(?<=backbone.conv[234].)\d", lambda block: str(int(block[0]) + 3), name)
                name = name.replace("backbone.down", "backbone.conv")
            state[name] = value.permute(layout) if value.ndim == 5 else value
        return state


def detections(tasks, cloud):
    """Rows of a box in our convention, its velocity, label and score, by falling score."""
    found = []
    for number, task in enumerate(tasks):
        scores, labels = task["hm"][cloud].max(0)
        rows = []
        for row, column in (scores > 0.1).nonzero().tolist():
            at = {name: value[cloud, :, row, column].tolist() for name, value in task.items()}
            (width, length, height), rho = at["dim"], math.atan2(*at["rot"])
            centre = 0.6 * (column + at["reg"][0]) + LOW[0], 0.6 * (row + at["reg"][1]) + LOW[1], *at["height"]
            yaw, label = math.remainder(-rho - math.pi / 2, math.tau), sum(GROUPS[:number]) + labels[row, column]
            rows.append([*centre, length, width, height, yaw, *at["vel"], label, scores[row, column]])
        kept = torch.zeros(0, 11, dtype=torch.float64)
        for row in torch.tensor(sorted(rows, key=lambda row: -row[-1]), dtype=torch.float64):
            if not (box_iou_bev(row[None, :7], kept[:, :7]) > 0.2).any():
                kept = torch.cat([kept, row[None]])
        found.append(kept)
    found = torch.cat(found)
    return found[found[:, -1].argsort(descending=True)]


def clouds_on_every_face():
    random, clouds = np.random.default_rng(0), []
    for count in 260, 90:
        cells = random.integers(0, GRID, (12, 3))[random.integers(0, 12, count)] + random.integers(-2, 3, (count, 3))
        cells[:8] = [[x, y, z] for x in (0, GRID[0] - 1) for y in (0, GRID[1] - 1) for z in (0, GRID[2] - 1)]
        cells[8:14] = cells[8:14].clip(1, 30)
        cells[range(8, 14), [0, 1, 2] * 2] = [0, 0, 0, *(size - 1 for size in GRID)]
        xyz = LOW + (cells + random.uniform(0.1, 0.9, cells.shape)) * SIZE  # a few lie outside
        clouds.append(np.hstack([xyz, random.random((count, 2))]))
    return clouds


def ours_from(authors):
    network = CenterPoint(link=authors.link, **SMALL).network(CHANNELS, CLASSES).double().eval()
    network.load_state_dict(convert_weights(authors.checkpoint()))
    return network


def flat(clouds):
    return torch.from_numpy(np.concatenate(clouds)), torch.repeat_interleave(torch.tensor(list(map(len, clouds))))


def check_detections(found, tasks):
    rows = torch.cat([found.boxes, found.velocities, found.labels[:, None], found.scores[:, None]], dim=1)
    for cloud in range(len(tasks[0]["hm"])):
        expected = detections(tasks, cloud)
        assert 12 < len(expected) < 6 * 24  # NMS dropped some, and not all
        torch.testing.assert_close(rows[found.batch == cloud], expected)


@pytest.mark.parametrize("link", [True, False])
@torch.no_grad()
def test_backbone_and_boxes_equal_a_dense_rebuild(link):
    authors, clouds = Authors(link), clouds_on_every_face()
    network, (points, batch) = ours_from(authors), flat(clouds)
    voxels = network.voxelize(points, batch)
    assert voxels.coords.amin(0).tolist() == [0, 0, 0, 0]
    assert voxels.coords.amax(0).tolist() == [1, 47, 31, 39]
    ours = network.backbone(voxels).to_dense().permute(0, 1, 4, 3, 2).flatten(1, 2)
    assert ours.std() > 0.1
    torch.testing.assert_close(ours, authors.map_of(clouds))
    check_detections(network.decode(network(points, batch)), authors(clouds))


@torch.no_grad()
def test_mirrors_average_as_published():
    authors, clouds = Authors(link=False), clouds_on_every_face()[1:]
    network = ours_from(authors)
    check_detections(network.decode(network.mirrored(*flat(clouds))), authors.flip_averaged(clouds))


@pytest.mark.parametrize("layout", [(2, 3, 4, 0, 1), (2, 3, 4, 1, 0)])
def test_every_spconv_layout_gives_the_same_weights(layout):
    authors = Authors(link=True)
    torch.testing.assert_close(convert_weights(authors.checkpoint(layout)), convert_weights(authors.checkpoint()))


def test_block_equals_the_authors_output(samples):
    golden, case = np.load(samples / "golden/link_block.npz"), "cos_r3s7_det/"
    state = {key.replace(f"{case}state/", "backbone.elk1."): golden[key] for key in golden if f"{case}state/" in key}
    converted = convert_weights({name: torch.from_numpy(value) for name, value in state.items()})
    block = CenterPoint().network(CHANNELS, CLASSES).backbone.stages[0].link
    assert isinstance(block, LinKBlock)
    block.load_state_dict({name.removeprefix("backbone.stages.0.link."): value for name, value in converted.items()})
    x = SparseTensor(torch.from_numpy(golden["input"]), torch.from_numpy(golden[f"{case}coords"])[:, [3, 0, 1, 2]])
    torch.testing.assert_close(block(x).features, torch.from_numpy(golden[f"{case}output"]), rtol=0, atol=1e-4)


@pytest.mark.parametrize("link", [True, False])
def test_import_loads_its_own_kind_and_names_the_other(link, tmp_path):
    names = {True: "link-centerpoint-nuscenes", False: "centerpoint-nuscenes"}
    authors = Authors(link)

    def imported(recipe, weights):
        torch.save({"state_dict": weights}, tmp_path / "epoch_20.pth")
        return import_checkpoint(recipe, tmp_path / "epoch_20.pth", out=tmp_path / "run", settings={"model": SMALL})

    with pytest.raises(ValueError, match=f"epoch_20.pth: holds .* import it as {names[link]}$"):
        imported(names[not link], authors.checkpoint())
    with pytest.raises(ValueError, match="not a LinK or CenterPoint detection checkpoint"):
        imported(names[link], {"stem.0.kernel": torch.ones(27, 4, 8)})
    with pytest.raises(ValueError, match="weights do not fit the network"):
        imported(names[link], {name: value for name, value in authors.checkpoint().items() if ".vel." not in name})
    model = imported(names[link], authors.checkpoint())
    torch.testing.assert_close(model.network.state_dict(), ours_from(authors).float().state_dict())
