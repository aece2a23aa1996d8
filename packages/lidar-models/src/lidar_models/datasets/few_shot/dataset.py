"""Images by class. The splits share no class, so scores are on classes that training never saw."""

import re
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import ClassVar

import numpy as np

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.few_shot import splits
from lidar_models.datasets.splits import OWN_SPLITS, SPLIT_FOLDERS
from lidar_models.files.folders import find_files
from lidar_models.files.images import find_images, read_image
from lidar_models.structures.images import Image, LabelledImage
from lidar_models.support.settings import look_up

Source = Path | tuple[Path, int]  # a file, or a row of one of CIFAR's
CIFAR_ROW = 2 + 3 * 32 * 32  # bytes: the coarse and the fine label, and three planes
FEWEST_HELD_OUT = 5  # classes, as a 5-way episode needs


class ImageFolders:
    """Few-shot classification of your own images. The splits share no class.

    Args:
        root: a folder of images for each class: below `train`, `val` and `test`, or all together, to be split by
            name.

    Example:
        >>> import PIL.Image
        >>> for name in "train/cat", "val/dog":
        ...     Path(name).mkdir(parents=True)
        ...     PIL.Image.new("RGB", (4, 4)).save(f"{name}/1.png")
        >>> ImageFolders(".").classes
        ('cat',)
    """

    task = "classify"
    classes: tuple[str, ...] = splits.CIFAR_FS["train"]  # those to train on; until a folder says otherwise
    official: ClassVar[dict[str, tuple[str, ...]] | None] = None

    def __init__(self, root: str | PathLike) -> None:
        root = Path(root)
        self.files = self._find(root)
        self.parts = self.official or _own_split(root, self.files)
        if missing := [name for names in self.parts.values() for name in names if name not in self.files]:
            raise FileNotFoundError(f"{root} lacks {len(missing)} of the benchmark's classes, such as {missing[0]}")
        self.classes = self.parts["train"]

    def _find(self, root: Path) -> dict[str, list[Source]]:
        return by_class(root)  # type: ignore[return-value]

    def images(self, split: str) -> Sequence[LabelledImage]:
        """List a split's labelled images.

        Args:
            split: "train", "val", "trainval", "test" or "all".

        Returns:
            Each image and its label, read on demand. Labels count through the split's own classes.

        Example:
            >>> import PIL.Image
            >>> for name in "train/cat", "val/dog":
            ...     Path(name).mkdir(parents=True)
            ...     PIL.Image.new("RGB", (4, 4)).save(f"{name}/1.png")
            >>> image, label = ImageFolders(".").images("val")[0]
            >>> image.pixels.shape, label
            ((4, 4, 3), 0)
        """
        names = [name for part in look_up(OWN_SPLITS, split, "split") for name in self.parts[part]]
        items = [(source, label) for label, name in enumerate(names) for source in self.files[name]]
        return OnDemand(items, _read)


class CIFARFS(ImageFolders):
    """CIFAR-FS: CIFAR-100 split by class for few-shot classification.

    Args:
        root: CIFAR-100's binary version, or folders by class anywhere below it.

    Example:
        >>> len(CIFARFS.classes), CIFARFS.classes[:1]
        (64, ('apple',))
    """

    official = splits.CIFAR_FS

    def _find(self, root: Path) -> dict[str, list[Source]]:
        images = defaultdict(list)
        for path in (path for path in find_files(root) if path.name in ("train.bin", "test.bin")):
            stored = np.fromfile(path, np.uint8)
            if len(stored) % CIFAR_ROW or stored[1::CIFAR_ROW].max(initial=0) >= len(splits.CIFAR_100):
                raise ValueError(f"{path}: not a whole file of CIFAR-100's binary version")
            for row, label in enumerate(stored[1::CIFAR_ROW].tolist()):
                images[splits.CIFAR_100[label]].append((path, row))
        return dict(images) or super()._find(root)


class FC100(CIFARFS):
    """FC100: CIFAR-100 split by superclass for few-shot classification.

    Args:
        root: CIFAR-100's binary version, or folders by class anywhere below it.

    Example:
        >>> len(FC100.classes), FC100.classes[:1]
        (60, ('apple',))
    """

    classes, official = splits.FC100["train"], splits.FC100


class MiniImageNet(ImageFolders):
    """miniImageNet, for few-shot classification.

    Args:
        root: a folder of images whose own or whose folder's name starts with their WordNet id.

    Example:
        >>> len(MiniImageNet.classes), MiniImageNet.classes[:1]
        (64, ('n01532829',))
    """

    classes, official = splits.MINI_IMAGENET["train"], splits.MINI_IMAGENET

    def _find(self, root: Path) -> dict[str, list[Source]]:
        images = defaultdict(list)
        for path in find_images(root):
            images[(path.name if re.match(r"n\d{8}", path.name) else path.parent.name)[:9]].append(path)
        return dict(images)  # type: ignore[arg-type]


def by_class(root: Path) -> dict[str, list[Path]]:
    """The images below a folder, by the name of the folder that each lies in."""
    images = defaultdict(list)
    for path in find_images(root):
        if path.parent != root:
            images[path.parent.name].append(path)
    if len(images) < 2:
        raise ValueError(f"{root} needs a folder of images for each of two or more classes")
    return dict(images)


def _own_split(root: Path, images: dict[str, list]) -> dict[str, tuple[str, ...]]:
    """Each split's classes: by the folders that they lie in, or else by their order."""
    parts = {
        name: {SPLIT_FOLDERS.get(path.relative_to(root).parts[0].lower()) for path in own}
        for name, own in images.items()
    }
    if all(len(own) == 1 and None not in own for own in parts.values()) and {"train"} in parts.values():
        return {part: tuple(name for name in parts if parts[name] == {part}) for part in ("train", "val", "test")}
    # Folders that split each class's images, as for ordinary classification, hold no unseen class.
    names = tuple(images)
    held_out = max(len(names) // 5, FEWEST_HELD_OUT)
    test = len(names) - held_out * (len(names) >= 3 * held_out)
    val = max(test - held_out, 0)
    return {"train": names[:val], "val": names[val:test], "test": names[test:]}


def _read(item: tuple[Source, int]) -> LabelledImage:
    source, label = item
    if isinstance(source, Path):
        return LabelledImage(Image(read_image(source)), label)
    planes = np.fromfile(source[0], np.uint8, CIFAR_ROW - 2, offset=source[1] * CIFAR_ROW + 2)
    return LabelledImage(Image(np.ascontiguousarray(planes.reshape(3, 32, 32).transpose(1, 2, 0))), label)
