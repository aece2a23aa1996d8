"""Choosing where to run."""

import torch


def available_devices() -> list[str]:
    """Best first."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best there is."""
    names = available_devices()
    wanted = names[0] if name is None else str(name).lower()
    if not {wanted, f"{wanted}:0", wanted.removesuffix(":0")} & set(names):
        raise ValueError(f"device {wanted!r} is not available; this machine has {', '.join(names)}")
    return torch.device(wanted)
