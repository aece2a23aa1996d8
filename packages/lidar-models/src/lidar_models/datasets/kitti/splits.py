"""Which of KITTI's labelled frames train and which validate."""

import re
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path

from lidar_models.files.utf8 import read_utf8

# The customary 3,769 validation frames (Chen et al., NeurIPS 2015), as OpenPCDet lists them. Bit n stands for frame n.
_VALIDATION_BITS = """
    doG4m6qFNewGcAJmRB1wVNGaiJOC5+DcvZo4heW8xB/QdsMaLmK6jZuzsc69Zzbvlv+e41h4MEn9ijD7Y/qNdamSJeGWzNMboPAIE/wcV5y0hR5opB
    xYXRVwpksz1hXie0xASf8eiYRgm1fIIP4yYgqpOU0d3DFT2m6pl4DE/WwOqEzshP54WMNrnV6p+r17T4ww37jPyGBnV71++rr+D9LagR9kAH5LT5so
    0HO9aICcKYnpbg2kpGCjg2KYNvahRy4ptWLL/jVtpCuqDqlEVU8IHWJq7+fGMnDmSTRZ9Qwsl2HWkwhR+e04afM1FiOA+XvzBoXBEt6nuBd9ajp8fF
    dHkN7mavCYS5uNX4DDayfKGhLHgh0zh2jNVgSx3fycXYyhVjcfsuQW1Y/jMMjcM4dFxPYA9kiV2qeQY1+8FHE817JHxF+wKNZacyijJC5j9EnsK/eH
    Uj9ru7CALDZz3hTckvMhpQz4K/7xkrQwxUKb6l9IT5Ou+wxI60/M9WWOFoVF6WxV0OpjV5Km1PpIpZxMa7eThdwKJhkLkXVX2zwMpsxr8KUIBr7+H2
    p2DYgnIe9En5/DhaiTj4hJ5wxp0BEAs0v16Q+osmy48BwfwJrZSIEP3Bocim4YRrVbUFwsglAZZcdrXG4qHFlYhlZQNpZyBVGfDyEcVyeLqBOlrpo1
    +/J3H9dwfx/5APoY5ObwFaFOz5nAaDfvvK7F2obXcgOdZ4KTc97A/GfumVRVYg3vbmGQssNfcLgyxGdlutAIn1RlV5GfFj6D7fse9n531N4Xk1wnw9
    ih0exj4olIH/yZDqK5xStk09vkPdZNQKl23hblKhV1I/bHW+9H5KByA7ehvSt63tV58+RCYG5sNleKUZielRIPudsu5+dqgGmbLuYAMKDA7CS6NzyO
    t9bCBMIMKFlVh/lhPHN9GA8kj8LODTZdMTOpgpw9J7CLuY8kLQDCTxbrGHwshAvQCyHSrnK47vfuqAw5SS6WZBe0LneB/db+VfbcbOih10x87iQJlR
    WqI0NOXBSlSDhD0QaEbl/FAXIGPRZ43LM+UR86lh7ojpMPvnd4QHNvXimHHr0z/lKwWitH51Q7HHiEN3eKjh1t9GTwpeCPaXomi9+3Pfamddm5TTAz
    mvbVVJe2ir5cJiQFx1OeFSl2aKVp3cn8Z4yzqbrVv4uUYKklvA0nZH5T1wjEt9UqakvVsHWO75lf2OHI7A7L64MRyvOjeK6++UW+pSfFfWoB
"""


def split_names(names: Iterable[str], image_sets: Path) -> dict[str, list[str]]:
    """Those of the frames' `names` that are in "train", "val" and "trainval", sorted.

    The lists in the folder `image_sets` come before the customary ones. A split without a list takes the other's rest.
    """
    present = set(names)
    train, val = (_read_list(image_sets / f"{split}.txt") for split in ("train", "val"))
    if val is None:
        val = _customary_validation() if train is None else present - train
    if train is None:
        train = present - val
    splits = {"train": train, "val": val, "trainval": train | val}
    return {split: sorted(listed & present) for split, listed in splits.items()}


def _customary_validation() -> set[str]:
    bits = int.from_bytes(b64decode(_VALIDATION_BITS), "little")
    return {f"{number:06d}" for number in range(bits.bit_length()) if bits >> number & 1}


def _read_list(path: Path) -> set[str] | None:
    """The names in a split's list, if it exists. A spreadsheet drops leading zeros, so both spellings are kept."""
    if not path.exists():
        return None
    names = [re.sub(r".*[/\\]|\.(bin|txt|png)$", "", name) for name in re.findall(r'[^\s,;"]+', read_utf8(path))]
    return {*names, *(name.zfill(6) for name in names)}
