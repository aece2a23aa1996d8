"""The contract that every detection network meets."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

__all__ = ["BoxBatch", "DetectionNetwork"]


class BoxBatch(NamedTuple):
    """The labelled or detected boxes of a batch of clouds, as flat rows. Detections come by falling score.

    Args:
        boxes: (M, 7) centre, length, width and height in metres, and yaw in radians, counter-clockwise from +x.
        labels: (M,) classes from 0. Among labels, -1 is an object that is neither to be found nor penalised.
        batch: (M,) the cloud of each box.
        scores: (M,) of detections, from 0 to 1.
        sigmas: (M,) the Laplace scale of each corner's x and y, in metres.
        velocities: (M, 2) along x and y, in m/s.

    Example:
        >>> car = BoxBatch(torch.tensor([[10, 5, 0, 4.2, 1.8, 1.5, 0.3]]), torch.tensor([0]), torch.tensor([0]))
        >>> car.boxes.shape, car.scores
        (torch.Size([1, 7]), None)
    """

    boxes: Tensor
    labels: Tensor
    batch: Tensor
    scores: Tensor | None = None
    sigmas: Tensor | None = None
    velocities: Tensor | None = None


class DetectionNetwork(Protocol):
    """The three methods that a module needs to be trained, scored and run as a detector.

    Example:
        >>> from lidar_models.models.centerpoint import CenterPoint
        >>> settings = CenterPoint(stage_channels=(16, 16), neck_channels=(16,))
        >>> network: DetectionNetwork = settings.network(["x", "y", "z"], ["car"])
        >>> callable(network.loss), callable(network.decode)
        (True, True)
    """

    def __call__(self, points: Tensor, batch: Tensor) -> Any:
        """Run the network, for as many clouds as `batch` names, and at least one.

        Args:
            points: (N, channels), starting with x, y and z in metres.
            batch: (N,) the cloud of each point.

        Returns:
            Whatever `loss` and `decode` need.
        """

    def loss(self, output: Any, objects: BoxBatch) -> dict[str, Tensor]:
        """Compute the training losses.

        Args:
            output: what the network returned.
            objects: the labelled boxes of the same clouds.

        Returns:
            Named scalars whose sum is trained. They are finite, and reach every parameter, even with no objects.
        """

    def decode(self, output: Any) -> BoxBatch:
        """Turn the network's output into detections.

        Args:
            output: what the network returned.

        Returns:
            Boxes with scores, by falling score.
        """
