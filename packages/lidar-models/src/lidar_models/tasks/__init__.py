"""The table of tasks. Each has a folder with its predictor, recipe, learner, and the `Task` that scores and writes."""

from typing import Any

from torch import nn

from lidar_models.core.config import ModelConfig
from lidar_models.core.model import Model
from lidar_models.core.task import Task
from lidar_models.datasets import task_of
from lidar_models.support.settings import look_up
from lidar_models.tasks.classify.task import Classify
from lidar_models.tasks.detect.task import Detect
from lidar_models.tasks.detect_2d.task import Detect2D
from lidar_models.tasks.detect_mono.task import DetectMono
from lidar_models.tasks.pretrain.task import Pretrain
from lidar_models.tasks.segment.task import Segment

TASKS: dict[str, Task] = {
    task.recipe.task: task for task in (Segment(), Detect(), Pretrain(), Detect2D(), DetectMono(), Classify())
}


def assemble(config: ModelConfig, network: nn.Module | None = None) -> Model:
    """Wrap a network, by default a new one of the config's, in the predictor of the config's task."""
    return look_up(TASKS, config.task, "task").model(config, network)


def check_data(model: Model, dataset: Any) -> None:
    """Raise unless the data set has the kind of labels, and the classes, that the model needs."""
    task, served = TASKS[model.config.task], TASKS[task_of(dataset)]
    if task is not served:
        raise ValueError(f"this is {task.model_noun}, but the data has {served.data_noun}")
    if not task.accepts_classes(model.classes, tuple(dataset.classes)):
        raise ValueError(f"the model's classes are {list(model.classes)}, but the data's are {list(dataset.classes)}")
