"""LaserNet's work outside the network: from a full simulated scan to the input image, and from features to boxes.

The two 1 × 1 heads are timed with it. The cost follows the points that pass the threshold and the clusters they form,
so a model is first fitted to the scan.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from benchmarks.harness import Bench, Row
from lidar_models.simulator import simulate_sequence
from rangeview import LaserNet

STEPS = 150
SIZES = [(4.5, 1.9, 1.75), (0.6, 0.6, 1.8), (1.9, 0.7, 1.85)]
CLASSES = {0: 0, 3: 0, 4: 0, 5: 1, 6: 2, 7: 2}  # SemanticKITTI's vehicles, person and riders


class Recording(nn.Module):
    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.features = features

    def forward(self, _: Tensor) -> Tensor:
        return self.features


def run(bench: Bench) -> Iterator[Row]:
    frame = next(simulate_sequence(0))
    labels = [CLASSES.get(label, -1) for label in frame.box_labels.tolist()]
    points, boxes, labels = (
        torch.tensor(values, device=bench.device) for values in (frame.points, frame.boxes, labels)
    )
    model = LaserNet(3, components=(3, 1, 1), sizes=SIZES, channels=(16, 16, 16), blocks=1, aggregator_blocks=1)
    optimizer = torch.optim.Adam(model.to(bench.device).parameters())
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / STEPS)
        optimizer.zero_grad()
        sum(model.loss(model(points), boxes, labels).values()).backward()
        optimizer.step()

    @torch.no_grad()
    def detect():
        return model.decode(model(points))

    model.eval().network.register_forward_hook(lambda _, __, features: setattr(model, "network", Recording(features)))
    found, output = detect(), model(points)
    passed = ((output.logits.softmax(1)[:, :-1] > model.class_threshold) & output.occupied[:, None]).sum()
    work = f"LaserNet outside the network, 64 × 512: {passed:,} object points, {len(found.boxes)} boxes"
    yield bench.versus(work, detect)
