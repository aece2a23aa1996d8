"""How 3D detectors are trained, scored, written and drawn."""

from pathlib import Path
from typing import Any

from lidar_models.core.box_task import BoxTask
from lidar_models.core.model import Model
from lidar_models.core.task import Options, run_on_file
from lidar_models.datasets.clips import Clip
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.metrics.profile import Profile
from lidar_models.structures.boxes import Boxes
from lidar_models.tasks.detect.learner import DetectionLearner
from lidar_models.tasks.detect.predictor import Detector
from lidar_models.tasks.detect.recipe import DetectionRecipe


class Detect(BoxTask):
    model, recipe, learner = Detector, DetectionRecipe, DetectionLearner
    default_recipe = "link-centerpoint-kitti-small"
    model_noun, data_noun = "a 3D detector", "3D boxes"
    network_methods = "loss", "decode"

    def fitted_settings(self, recipe: DetectionRecipe, data: OwnFolder, profile: Profile) -> dict[str, Any]:
        """In a partial field of view, a wide turn or a mirror would move the objects out of it."""
        if profile.survey or profile.azimuth_degrees == (-180, 180):
            return {}
        low, high = profile.azimuth_degrees
        flip = "y" if abs(low + high) < 20 else "x" if abs(abs(low + high) - 180) < 20 else False
        return {"augmentation.max_turn": min(recipe.augmentation.max_turn, 10), "augmentation.flip": flip}

    def outcome(self, model: Any, example: Clip, tta: bool) -> tuple[Boxes, Boxes]:
        return model.predict(example.cloud, tta=tta, past=example.past), example.labels

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        self.write_boxes(model, run_on_file(model, source, options)[1], source, targets)

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.files import draw_objects

        if options.labels is not None:
            raise ValueError("--labels takes a label for each point, and the model is a detector")
        cloud, found = run_on_file(model, source, options)
        found = found.scoring(options.min_score)
        draw_objects(source, cloud, out, classes=model.classes, detections=found, box_format=model.config.data)
