"""A checkpoint file as other code bases save theirs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from lidar_models.files.unpickle import Placeholder, load_torch_file

Weights = dict[str, Tensor]


class Checkpoint(NamedTuple):
    weights: Weights  # on the CPU, without the `module.` prefix of distributed training
    arguments: Mapping[str, Any]  # the training script's, if the file keeps them under `args`


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a state dict, or a whole training checkpoint. No code in the file is run."""
    with path.open("rb") as file:
        try:
            content = load_torch_file(file)
        except Exception as error:  # a damaged pickle can raise anything
            raise ValueError(f"{path}: not a readable torch checkpoint ({str(error).partition('.')[0]})") from None
    arguments = content.get("args") if isinstance(content, dict) else None
    if isinstance(arguments, Placeholder):  # an argparse.Namespace
        arguments = arguments.state
    for key in ("model", "base_model", "state_dict"):
        if isinstance(content, dict) and key in content:
            content = content[key]
    items = content.items() if isinstance(content, dict) else ()
    weights = {str(name).removeprefix("module."): value for name, value in items if isinstance(value, Tensor)}
    if not weights:
        raise ValueError(f"{path}: holds no weights, at its top or under `model`, `base_model` or `state_dict`")
    return Checkpoint(weights, arguments if isinstance(arguments, dict) else {})
