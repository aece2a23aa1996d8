"""Choosing where to run."""

import torch


def available_devices() -> list[str]:
    """List the devices, best first. Apple's GPU runs plain torch and no kernels, so it comes after the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return [*gpus, "cpu", *(["mps"] if torch.backends.mps.is_available() else [])]


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best there is."""
    names = available_devices()
    wanted = names[0] if name is None else str(name).lower()
    if not {wanted, f"{wanted}:0", wanted.removesuffix(":0")} & set(names):
        raise ValueError(f"device {wanted!r} is not available; this machine has {', '.join(names)}")
    return torch.device(wanted)
