"""A trained model on disk: `config.json` and `model.safetensors`. Loading runs no code from the folder."""

import copy
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from lidar_models.files.saving import atomic, refuse_existing
from lidar_models.predictors.base import Model
from lidar_models.predictors.config import FORMAT_VERSION, ModelConfig
from lidar_models.predictors.segmenter import Ensemble
from lidar_models.support.devices import pick_device
from lidar_models.support.settings import apply_changes, look_up
from lidar_models.tasks import TASKS

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def assemble(config: ModelConfig, network: nn.Module | None = None) -> Model:
    """The model of the config's task."""
    return look_up(TASKS, config.task, "task").model(config, network)


def save_model(model: Model, folder: str | PathLike, *, overwrite: bool = False) -> None:
    folder = Path(folder)
    if isinstance(model, Ensemble):
        raise ValueError("an ensemble has no folder of its own; save each of its members")
    if not overwrite:
        refuse_existing(folder, "choose another folder")
    # Copies, since safetensors refuses tied weights.
    weights = {name: value.cpu().contiguous().clone() for name, value in model.network.state_dict().items()}
    with atomic(folder / CONFIG) as config_draft, atomic(folder / WEIGHTS) as weights_draft:
        config_draft.write_text(model.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        weights_draft.write_bytes(safetensors.torch.save(weights))


def load_model(
    folder: str | PathLike | Sequence[str | PathLike], *, device: str | torch.device | None = None,
    network: nn.Module | None = None, settings: Mapping[str, Any] | None = None,
) -> Model:  # fmt: skip
    """The model in a folder, or the ensemble of a list of them; in evaluation mode, by default on the best device.

    For a model trained from a module of your own, pass an instance of it as `network`. `settings` change the
    config for this use, such as `{"model.mean_shift": False}`.
    """
    if not isinstance(folder, str | PathLike):
        members = [
            load_model(path, device=device, network=copy.deepcopy(network), settings=settings) for path in folder
        ]
        return members[0] if len(members) == 1 else Ensemble(members).eval()
    folder = Path(folder)
    model = assemble(read_config(folder, settings), network)
    load_weights(model.network, read_weights(folder), folder / WEIGHTS)
    return model.to(pick_device(device)).eval()


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(folder / WEIGHTS)
    except SafetensorError as error:
        raise ValueError(f"{folder / WEIGHTS}: the file is damaged ({error})") from None


def read_config(folder: Path, settings: Mapping[str, Any] | None = None) -> ModelConfig:
    path = folder / CONFIG
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a model folder: it has no {CONFIG}")
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    version = values.get("format_version") if isinstance(values, dict) else None
    if version != FORMAT_VERSION:
        raise ValueError(f"{path}: has format version {version}, and this lidar-models reads {FORMAT_VERSION}")
    apply_changes(values, settings or {})
    return ModelConfig.parse(values, path)


def load_weights(network: nn.Module, weights: dict[str, Tensor], source: Path) -> None:
    """`load_state_dict`, with a one-line error."""
    needed, found = ({name: tuple(value.shape) for name, value in d.items()} for d in (network.state_dict(), weights))
    if wrong := [name for name in needed | found if needed.get(name) != found.get(name)]:
        raise ValueError(
            f"{source}: {len(wrong)} weights do not fit the network; {wrong[0]} is {found.get(wrong[0], 'absent')} "
            f"in the file and {needed.get(wrong[0], 'absent')} in the network"
        )
    network.load_state_dict(weights)
