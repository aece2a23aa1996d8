"""A trained model on disk: `config.json` and `model.safetensors`. Loading runs no code from the folder."""

import copy
import json
import zlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from lidar_models.core.config import FORMAT_VERSION, ModelConfig
from lidar_models.core.model import Model
from lidar_models.datasets.own.record import FILES, SplitRecord
from lidar_models.engine.own_network import Network, build_network
from lidar_models.files.errors import naming
from lidar_models.files.saving import atomic, refuse_existing, save
from lidar_models.support.devices import pick_device
from lidar_models.support.settings import apply_changes
from lidar_models.support.typed_names import TypedNames
from lidar_models.support.weights import check_weights
from lidar_models.tasks import assemble
from lidar_models.tasks.segment.predictor import Ensemble

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def save_model(model: Model, folder: str | PathLike, *, overwrite: bool = False) -> None:
    """Save a model as a folder with `config.json` and `model.safetensors`.

    Args:
        model: from `create_model`, `load_model` or `train`. If it was trained on your own files, its split goes along.
        folder: the one to make.
        overwrite: whether to replace a model that is there.

    Example:
        >>> from lidar_models import create_model
        >>> save_model(create_model("minkunet-semantickitti-small"), "mine")
        >>> sorted(path.name for path in Path("mine").iterdir())
        ['config.json', 'model.safetensors']
    """
    folder = Path(folder)
    if isinstance(model, Ensemble):
        raise ValueError("an ensemble has no folder of its own; save each of its members")
    if not overwrite:
        refuse_existing(folder, "choose another folder")
    # Copies, since safetensors refuses tied weights.
    weights = {name: value.cpu().contiguous().clone() for name, value in model.network.state_dict().items()}
    with atomic(folder / CONFIG) as config_draft, atomic(folder / WEIGHTS) as weights_draft:
        config_draft.write_text(model.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        weights_draft.write_bytes(safetensors.torch.save(weights, {"crc32": weights_checksum(weights)}))
    if model.splits and model.splits[0] != SplitRecord.read(folder):
        save(folder / FILES, model.splits[0].model_dump_json() + "\n")


def load_model(
    folder: str | PathLike | Sequence[str | PathLike],
    *,
    device: str | torch.device | None = None,
    network: Network | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Load a trained model. No code in the folder is run, and none that it names is imported.

    Args:
        folder: a run or model folder, or a list of segmenters' folders for their ensemble.
        device: "cpu", "cuda", "cuda:1" or "mps"; by default the best there is.
        network: for a network of your own: its class, or "module:Class", which is built with the stored arguments; or
            an instance.
        settings: changes to the config for this use, such as `{"model.mean_shift": False}`.

    Returns:
        The model, in evaluation mode.

    Example:
        >>> from lidar_models import create_model
        >>> save_model(create_model("minkunet-semantickitti-small", classes=["ground", "other"]), "mine")
        >>> load_model("mine", device="cpu").classes
        ('ground', 'other')
    """
    if not isinstance(folder, str | PathLike):
        members = [
            load_model(path, device=device, network=copy.deepcopy(network), settings=settings) for path in folder
        ]
        return members[0] if len(members) == 1 else Ensemble(members).eval()
    folder = Path(folder)
    config = read_config(folder, settings)
    model = assemble(config, build_network(network, config))
    TypedNames().after(settings or {}).check_classes(model.classes)
    weights = read_weights(folder)
    with naming(folder / WEIGHTS):
        check_weights(weights, model.network.state_dict())
    model.network.load_state_dict(weights)
    if (record := SplitRecord.read(folder)) is not None:
        # Settings that ask for another validation set release the recorded one.
        started = read_config(folder).data if settings else model.config.data
        is_resplit = (started.val, started.val_share) != (model.config.data.val, model.config.data.val_share)
        model.splits = [record.model_copy(update={"val": []}) if is_resplit else record]
    return model.to(pick_device(device)).eval()


def read_weights(folder: Path) -> dict[str, Tensor]:
    path = folder / WEIGHTS
    try:
        with safetensors.safe_open(path, "pt") as file:
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no mapping)
            checksum = (file.metadata() or {}).get("crc32")
    except SafetensorError as error:
        raise ValueError(f"{path}: the file is damaged ({error})") from None
    if checksum not in (None, weights_checksum(weights)):
        raise ValueError(f"{path}: the file is damaged (its weights no longer have their checksum)")
    if broken := [name for name, value in weights.items() if value.isnan().any()]:
        raise ValueError(f"{path}: the file is damaged ({broken[0]} holds NaN)")
    return weights


def weights_checksum(weights: Mapping[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(weights):
        content = weights[name].detach().cpu().contiguous().view(-1).view(torch.uint8)
        checksum = zlib.crc32(content.numpy().data, checksum)
    return f"{checksum:08x}"


def read_config(folder: Path, settings: Mapping[str, Any] | None = None) -> ModelConfig:
    path = folder / CONFIG
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a model folder: it has no {CONFIG}")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    version = values.get("format_version") if isinstance(values, dict) else None
    if version != FORMAT_VERSION:
        raise ValueError(f"{path}: has format version {version}, and this lidar-models reads {FORMAT_VERSION}")
    apply_changes(values, settings or {})
    return ModelConfig.parse(values, path)
