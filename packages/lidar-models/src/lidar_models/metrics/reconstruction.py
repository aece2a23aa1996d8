"""PiMAE's reconstruction errors on masked patches and groups, beside two baselines that use no context."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmae3d import PiMAEOutput, chamfer_distance

MOST_FITTED = 2048  # groups that the mean shape is fitted to


class Errors(NamedTuple):
    """One frame's errors. The fields of a modality that the model lacks are None."""

    image: float | None
    mean_color: float | None
    chamfer: float | None
    groups: Tensor | None  # the true masked groups


def frame_errors(output: PiMAEOutput) -> Errors:
    image = mean_color = chamfer = groups = None
    if output.image is not None and output.reconstruction is not None and output.patch_mask is not None:
        hidden = hidden_pixels(output.patch_mask[0], output.image.shape[2:])
        truth, visible = output.image[0][:, hidden], output.image[0][:, ~hidden]
        image = F.mse_loss(output.reconstruction[0][:, hidden], truth).item()
        mean_color = (truth - visible.mean(1, keepdim=True)).square().mean().item()
    if output.groups is not None:
        chamfer, groups = output.losses["point"].item(), output.groups[output.point_mask].cpu()
    return Errors(image, mean_color, chamfer, groups)


def hidden_pixels(patch_mask: Tensor, size: Sequence[int]) -> Tensor:
    """(H, W) the masked pixels, from a flag for each square patch."""
    side = round((size[0] * size[1] / len(patch_mask)) ** 0.5)
    return patch_mask.view(size[0] // side, -1).repeat_interleave(side, 0).repeat_interleave(side, 1)


def reconstruction_scores(frames: Sequence[Errors]) -> dict[str, float]:
    """The "image_error" beside the "mean_color_error", the "chamfer" beside the "mean_shape_chamfer", and the "gain".

    That is by how many percent the model's errors lie below the others, on average.
    """
    image, mean_color, chamfer, groups = zip(*frames, strict=True)
    scores, ratios = dict[str, float](), []
    if image[0] is not None:
        scores |= {"image_error": sum(image) / len(frames), "mean_color_error": sum(mean_color) / len(frames)}
        ratios.append(scores["image_error"] / max(scores["mean_color_error"], 1e-12))
    if chamfer[0] is not None:
        scores |= {"chamfer": sum(chamfer) / len(frames), "mean_shape_chamfer": _best_constant(torch.cat(groups))}
        ratios.append(scores["chamfer"] / max(scores["mean_shape_chamfer"], 1e-12))
    return {"gain": 100 * (1 - sum(ratios) / len(ratios)), **scores}


@torch.enable_grad()
def _best_constant(groups: Tensor) -> float:
    """The Chamfer distance of one shape for all groups, fitted to these very groups. Their plain mean is far worse."""
    sample = groups[:: len(groups) // MOST_FITTED + 1]
    shape = sample[torch.arange(sample.shape[1]) % len(sample), torch.arange(sample.shape[1])].requires_grad_()
    optimizer, rate = torch.optim.Adam([shape]), 0.2 * sample.std().item()
    for step in range(100):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / 100)
        optimizer.zero_grad()
        chamfer_distance(shape.expand_as(sample), sample).mean().backward()
        optimizer.step()
    return chamfer_distance(shape.detach().expand_as(groups), groups).mean().item()
