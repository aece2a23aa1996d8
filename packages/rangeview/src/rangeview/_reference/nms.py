import torch
from torch import Tensor

from rangeview._overlap import BEV, may_touch
from rangeview._reference.boxes import overlap_of
from rangeview._suppression import sigma_beside


def suppress(
    boxes: Tensor, weights: Tensor, sigmas: Tensor, limits: Tensor, groups: Tensor, rule: int, min_score: float
) -> Tensor:
    keep, waiting = [], torch.arange(len(boxes), device=boxes.device)
    while len(waiting):
        score, place = (weights[waiting] / (2 * sigmas[waiting])).max(0)
        if score < min_score:
            break
        best = int(waiting[place])
        keep.append(best)
        waiting = waiting[waiting != best]
        near = waiting[may_touch(boxes[best], boxes[waiting].T) & (groups[waiting] == groups[best])]
        iou = overlap_of(boxes[best : best + 1], boxes[near], BEV)
        sigmas[near] = sigma_beside(iou, sigmas[near], sigmas[best], limits[near], rule)
        waiting = waiting[sigmas[waiting].isfinite()]
    return groups.new_tensor(keep)
