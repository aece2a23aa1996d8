"""What each kind of model does with data sets and files. Its training is in `training`."""

from lidar_models.tasks.base import Options, Task
from lidar_models.tasks.detect import Detect
from lidar_models.tasks.images import Classify, DetectMono, DetectRectangles
from lidar_models.tasks.pretrain import Pretrain
from lidar_models.tasks.segment import Segment

__all__ = ["TASKS", "Options", "Task"]

TASKS: dict[str, Task] = {
    "segment": Segment(),
    "detect": Detect(),
    "pretrain": Pretrain(),
    "detect-2d": DetectRectangles(),
    "detect-mono": DetectMono(),
    "classify": Classify(),
}
