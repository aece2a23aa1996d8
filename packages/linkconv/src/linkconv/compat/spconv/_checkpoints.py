"""Convolution weights in the layouts of older spconv releases.

Shapes tell the layouts apart, except for the two older ones in a layer with as many outputs as inputs. Such a layer
follows the checkpoint's other layers. torch shows a layer only its own keys, so a `Load` remembers what they showed.
"""

import os
import threading
import weakref
from typing import Any

import torch
from torch import Tensor

# For each layout, where the three spatial axes, the input channels and the output channels are stored.
WEIGHT_LAYOUTS = {"out-kernel-in": (1, 2, 3, 4, 0), "kernel-out-in": (0, 1, 2, 4, 3), "kernel-in-out": (0, 1, 2, 3, 4)}
CURRENT, SPCONV_2_1, SPCONV_1 = WEIGHT_LAYOUTS
SETTING = "SPCONV_SAVED_WEIGHT_LAYOUT"  # spconv's own environment variable
SETTING_VALUES = {"KRSC": CURRENT, "RSKC": SPCONV_2_1, "RSCK": SPCONV_1}


class Load(threading.local):
    """What a thread's latest `load_state_dict` has shown of its checkpoint."""

    def __init__(self) -> None:
        self._begin(None)

    def _begin(self, call: object) -> None:
        self.call = call
        self.older_layout: str | None = None
        self.guessed: weakref.WeakSet = weakref.WeakSet()  # layers read as spconv 1's before anything showed that

    def current_layout(self, saved: Tensor, layer: Any, call: object) -> Tensor:
        """A saved weight as the layer holds it. `call` is any object that belongs to one `load_state_dict`."""
        if call is not self.call:
            self._begin(call)
        if saved.ndim != layer.weight.ndim:
            return saved
        forms = {layout: _reordered(saved, layout) for layout in _possible_layouts()}
        fitting = [layout for layout, form in forms.items() if form.shape == layer.weight.shape]
        if not fitting:
            return saved  # torch reports the mismatch
        if len(fitting) == 1 and self.older_layout is None:
            self._settle(SPCONV_1 if fitting == [SPCONV_1] else SPCONV_2_1)  # spconv 2.1 mixes its two layouts
        if layer.conv1x1:  # every release reads its memory as (C_in, C_out), whatever its shape
            return saved.reshape(layer.weight.shape)
        if len(fitting) == 1 or (CURRENT in fitting and self.older_layout != SPCONV_1):
            return forms[fitting[0]].contiguous()
        if self.older_layout is None:
            self.guessed.add(layer)
        return forms[SPCONV_2_1 if self.older_layout == SPCONV_2_1 else SPCONV_1].contiguous()

    @torch.no_grad()
    def _settle(self, layout: str) -> None:
        self.older_layout = layout
        for layer in self.guessed if layout == SPCONV_2_1 else ():
            layer.weight.copy_(layer.weight.transpose(0, -1).clone())


def _possible_layouts() -> list[str]:
    setting = os.environ.get(SETTING, "")
    if setting and setting not in SETTING_VALUES:
        raise ValueError(f"{SETTING} must be one of {list(SETTING_VALUES)} or unset, but it is {setting!r}")
    return [SETTING_VALUES[setting]] if setting else list(WEIGHT_LAYOUTS)


def _reordered(saved: Tensor, layout: str) -> Tensor:
    """A view (C_out, *kernel, C_in)."""
    return saved if layout == CURRENT else saved.movedim(-1 if layout == SPCONV_1 else -2, 0)


loading = Load()
