"""How segmenters are trained, scored, written and drawn."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lidar_models.core.learner import Learner
from lidar_models.core.model import Model
from lidar_models.core.task import Options, Task, read_clip, reading_options, run_on_clip, run_on_file
from lidar_models.datasets.clips import Clip
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.scans import labels_fingerprint
from lidar_models.files.clouds import check_field, holds_labels, write_labelled
from lidar_models.files.clouds.columns import RESULT_FIELD
from lidar_models.files.labels import encode_labels, no_label_id
from lidar_models.metrics.profile import Profile
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.tasks.segment.learner import SegmentationLearner
from lidar_models.tasks.segment.predictor import Segmenter
from lidar_models.tasks.segment.recipe import SegmentationRecipe
from lidar_models.tasks.segment.semi_supervised import SemiSupervisedLearner


class Segment(Task):
    model, recipe, learner = Segmenter, SegmentationRecipe, SegmentationLearner
    default_recipe = "link-semantickitti-small"
    model_noun, data_noun = "a segmenter", "point labels"
    network_methods = ()

    def learner_for(self, recipe: SegmentationRecipe) -> type[Learner]:
        return SegmentationLearner if recipe.semi.method == "supervised" else SemiSupervisedLearner

    def fitted_settings(self, recipe: SegmentationRecipe, data: OwnFolder, profile: Profile) -> dict[str, Any]:
        """With nothing unlabelled to learn from, a semi-supervised recipe trains supervised."""
        semi = recipe.semi
        pitch = None if profile.survey else profile.pitch_degrees
        settings: dict[str, Any] = {"mixing.pitch_degrees": pitch, "mixing.origin": (0, 0, 0)}
        has_unlabelled = data.unlabelled or semi.unlabelled or semi.labelled or semi.label_share < 1
        return settings if has_unlabelled else settings | {"semi.method": "supervised"}

    def describe_fit(self, recipe: SegmentationRecipe, data: OwnFolder) -> list[str]:
        lines = []
        if recipe.mixing.pitch_degrees and not recipe.tile_size:
            lines.append("A sensor's scans, with beams from {:g} to {:g} degrees".format(*recipe.mixing.pitch_degrees))
        if data.unlabelled and recipe.semi.method == "supervised":
            lines.append("To learn from the files without labels too, add --set semi.method=lasermix")
        return lines

    def accepts_classes(self, classes: tuple[str, ...], data_classes: tuple[str, ...]) -> bool:
        return classes == data_classes

    def outcome(self, model: Model, example: Clip, tta: bool) -> np.ndarray:
        cloud, past, labels = example
        predicted = model.predict(cloud, tta=tta, past=past).labels
        labels, config = labels[: len(cloud)] if past else labels, model.config
        if config.score_on == "cells":
            points, returns = config.network_input(cloud)
            rows, truth = config.model.scored_cells(points, config.channels, torch.from_numpy(labels[returns]).long())
            predicted, labels = predicted[returns[rows.numpy()]], truth.numpy()
        return confusion_matrix([(predicted, labels)], len(model.classes))

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        return segmentation_scores(np.sum(outcomes, axis=0), dataset.classes, getattr(dataset, "absent_iou", 0.0))

    def headline(self, scores: dict[str, Any], dataset: Any) -> dict[str, float]:
        return {"miou": scores["miou"], "accuracy": scores["accuracy"]}

    def suffixes(self, model: Model, source: Path, options: Options) -> list[str]:
        return [source.suffix if holds_labels(source) and not options.label_files else ".label"]

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> dict[str, Any]:
        ids, reading = model.config.label_ids, reading_options(model.config, source, options)
        own = {number: values[0] for number, values in zip(ids, model.config.data.classes.values(), strict=False)}
        details: dict[str, Any] = {"values": own if list(own) != list(own.values()) else {}}
        if self.suffixes(model, source, options) == [".label"]:
            targets[0].write_bytes(encode_labels(run_on_file(model, source, options)[1].labels, ids))
            return details
        clip = read_clip(model.config, source, options)
        fields = clip.cloud.fields
        field = _field(options.field, list(fields))
        none = no_label_id(ids) if field in fields and fields[field].dtype.kind == "u" else -1
        check_field(source, field, np.array(ids), columns=reading["columns"])
        values = np.array([*ids, none], np.int32)[run_on_clip(model, source, clip, options).labels]
        del clip, fields  # a survey's memory is free again before its copy is made
        write_labelled(source, targets[0], field, values, columns=reading["columns"])
        return details | {"field": field, "labels": labels_fingerprint(values)}

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.files import draw_prediction

        cloud, result = run_on_file(model, source, options)
        draw_prediction(
            source, cloud, out, predicted=result.labels, classes=model.classes, settings=model.config.data,
            label_file=options.labels,
        )  # fmt: skip


def _field(wanted: str | None, names: Sequence[str]) -> str:
    """The file's own spelling of the field that was asked for; or if none was, a name that it does not have."""
    spellings = {name.lower(): name for name in names}
    if wanted is None:
        candidates = itertools.chain([RESULT_FIELD], (f"{RESULT_FIELD}_{number}" for number in itertools.count(2)))
        return next(name for name in candidates if name not in spellings)
    if wanted.lower() in ("x", "y", "z") or not (wanted.lower() in spellings or wanted.isidentifier()):
        raise ValueError(f"labels cannot go in a field named {wanted!r}; use letters, digits and _, and not an axis")
    return spellings.get(wanted.lower(), wanted)
