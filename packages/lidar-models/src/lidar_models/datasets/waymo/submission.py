"""Waymo's `SemanticSegmentationSubmission` protocol buffer."""

import json
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from lidar_models.datasets.waymo.parquet import TOP
from lidar_models.files.errors import import_extra, naming
from lidar_models.files.saving import save
from lidar_models.support.settings import Settings

DETAILS_FILE = "waymo-submission.json"
_LIDAR_ALL = 1  # a SensorType

# The fields in use, numbered as in waymo-open-dataset's dataset.proto, segmentation_metrics.proto and
# segmentation_submission.proto. An enum is an int32 on the wire.
_MESSAGES = {
    "MatrixShape": {"dims": (1, "repeated int32")},
    "MatrixInt32": {"data": (1, "packed int32"), "shape": (2, "MatrixShape")},
    "RangeImage": {"segmentation_label_compressed": (6, "bytes")},
    "Laser": {"name": (1, "int32"), "ri_return1": (2, "RangeImage"), "ri_return2": (3, "RangeImage")},
    "SegmentationFrame": {
        "segmentation_labels": (1, "repeated Laser"),
        "context_name": (2, "string"),
        "frame_timestamp_micros": (3, "int64"),
    },
    "SegmentationFrameList": {"frames": (1, "repeated SegmentationFrame")},
    "SemanticSegmentationSubmission": {
        "account_name": (1, "string"),
        "unique_method_name": (2, "string"),
        "authors": (3, "repeated string"),
        "affiliation": (4, "string"),
        "description": (5, "string"),
        "method_link": (6, "string"),
        "sensor_type": (7, "int32"),
        "number_past_frames_exclude_current": (8, "int32"),
        "number_future_frames_exclude_current": (9, "int32"),
        "inference_results": (10, "SegmentationFrameList"),
    },
}


class Details(Settings):
    """What the leaderboard asks about an entry, by the names of the official fields."""

    account_name: str = Field(min_length=1)  # the email address registered at waymo.com/open
    unique_method_name: str = Field(min_length=1)
    number_past_frames_exclude_current: int = Field(ge=0, lt=2**31)
    authors: tuple[str, ...] = ()
    affiliation: str = ""
    description: str = ""
    method_link: str = ""


def read_details(folders: Sequence[Path]) -> Details:
    """Read the entry's details from the first of `folders` that has the file."""
    for path in (folder / DETAILS_FILE for folder in folders):
        if path.exists():
            with naming(path):
                values = json.loads(path.read_bytes())
            return Details.parse(values, path)
    example = {"account_name": "you@example.com", "unique_method_name": "NAME", "number_past_frames_exclude_current": 0}
    raise FileNotFoundError(
        f"a Waymo submission names its account and method: write {DETAILS_FILE} in "
        f"{' or '.join(map(str, folders))}, with {json.dumps(example)}"
    )


def write_submission(out: Path, details: Details, frames: Iterable[tuple[str, int, list[np.ndarray]]]) -> None:
    """Each frame is its segment's name, its timestamp, and the class ids (H, W) of both top returns."""
    submission = _message("SemanticSegmentationSubmission")(
        **details.model_dump(), sensor_type=_LIDAR_ALL, number_future_frames_exclude_current=0
    )
    for segment, timestamp, images in frames:
        frame = submission.inference_results.frames.add(context_name=segment, frame_timestamp_micros=timestamp)
        first, second = ({"segmentation_label_compressed": _compress(image)} for image in images)
        frame.segmentation_labels.add(name=TOP, ri_return1=first, ri_return2=second)
    save(out, submission.SerializeToString())


class Submission:
    """A submission's file, or its several shards."""

    def __init__(self, place: Path) -> None:
        self.place, self.frames = place, dict[tuple[str, int], Any]()
        self.errors = (import_extra("google.protobuf.message", "waymo").DecodeError, zlib.error)
        for path in sorted(place.glob("[!.]*.bin")) if place.is_dir() else [place]:
            with naming(path, *self.errors):
                frames = _message("SemanticSegmentationSubmission").FromString(path.read_bytes()).inference_results
            self.frames |= {(frame.context_name, frame.frame_timestamp_micros): frame for frame in frames.frames}

    def images(self, segment: str, timestamp: int) -> list[np.ndarray]:
        """The class ids (H, W) of both top returns."""
        frame = self.frames.get((segment, timestamp))
        top = [laser for laser in frame.segmentation_labels if laser.name == TOP] if frame else []
        if not top:
            raise ValueError(f"{self.place}: has no result for the frame at {timestamp} of {segment}")
        with naming(self.place, *self.errors):
            return [_expand(image.segmentation_label_compressed) for image in (top[0].ri_return1, top[0].ri_return2)]


def _compress(ids: np.ndarray) -> bytes:
    image = np.stack([np.zeros_like(ids), ids], axis=-1)  # instance, class
    matrix = _message("MatrixInt32")(data=image.ravel().tolist(), shape={"dims": image.shape})
    return zlib.compress(matrix.SerializeToString())


def _expand(compressed: bytes) -> np.ndarray:
    matrix = _message("MatrixInt32").FromString(zlib.decompress(compressed))
    return np.array(matrix.data[:], np.int32).reshape(matrix.shape.dims[:])[:, :, 1]


@cache
def _message(name: str) -> Any:
    return import_extra("google.protobuf.message_factory", "waymo").GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    """A pool of its own, so that the official package can be imported beside this one."""
    schema = import_extra("google.protobuf.descriptor_pb2", "waymo").FileDescriptorProto(name="submission.proto")
    for message, fields in _MESSAGES.items():
        declared = schema.message_type.add(name=message)
        for name, (number, declaration) in fields.items():
            repetition, _, kind = declaration.rpartition(" ")
            declared.field.add(
                name=name,
                number=number,
                label="LABEL_REPEATED" if repetition else "LABEL_OPTIONAL",
                type="TYPE_MESSAGE" if kind in _MESSAGES else f"TYPE_{kind.upper()}",
                type_name=f".{kind}" if kind in _MESSAGES else None,
                options={"packed": True} if repetition == "packed" else None,
            )
    pool = import_extra("google.protobuf.descriptor_pool", "waymo").DescriptorPool()
    pool.Add(schema)
    return pool
