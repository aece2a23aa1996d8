"""The contract that every detection network meets."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor


class BoxBatch(NamedTuple):
    """The boxes of several clouds as flat rows; see `Boxes` for the fields. Detections come by falling score."""

    boxes: Tensor  # (M, 7)
    labels: Tensor  # (M,)
    batch: Tensor  # (M,)
    scores: Tensor | None = None
    sigmas: Tensor | None = None
    velocities: Tensor | None = None


class DetectionNetwork(Protocol):
    def __call__(self, points: Tensor, batch: Tensor) -> Any:
        """Whatever `loss` and `decode` need, for as many clouds as `batch` names, and at least one."""

    def loss(self, output: Any, objects: BoxBatch) -> dict[str, Tensor]:
        """Scalars whose sum is trained. They are finite, and reach every parameter, even with no objects."""

    def decode(self, output: Any) -> BoxBatch: ...
