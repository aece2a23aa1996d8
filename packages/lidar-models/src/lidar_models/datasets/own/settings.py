"""What a user may say about their own data. Whatever they leave out is found from the files."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from lidar_models.files.boxes import BoxFormat
from lidar_models.files.clouds.fields import metres_per
from lidar_models.support.settings import name_key
from lidar_models.support.values import split_list

Value = int | str  # as a file stores it


def _by_place(classes: Any) -> Any:
    """In a plain list, a name stands for its place, and a number for itself."""
    classes = split_list(classes) if isinstance(classes, str) else [classes] if type(classes) is int else classes
    if not isinstance(classes, list | tuple) or not all(type(name) in (str, int) for name in classes):
        return classes
    if len({name_key(str(name)) for name in classes}) < len(classes):
        raise ValueError("a class is named twice")
    return {str(name): [name if isinstance(name, int) else place] for place, name in enumerate(classes)}


Values = tuple[Value, ...]
Texts = tuple[str, ...]


class OwnData(BoxFormat):
    """The `data.*` settings: how a folder of your own files is read.

    Args:
        label_field: the field with the labels; by default it is found by its name.
        columns: the names of the columns, in files with no header.
        unit: that of the coordinates, in files that state none.
        classes: each class's name, with the stored values that it stands for.
        ignore: the values that mean "not annotated".
        val: folders, files or patterns to validate on.
        val_share: the share of the last files to validate on, if nothing else says which.
        features: further fields for the network to see.
        survey: whether the clouds are maps, to be cut into tiles, and not a sensor's scans.

    Example:
        >>> OwnData(classes={"ground": 2, "vegetation": [3, 4, 5]}).classes["ground"]
        (2,)
    """

    label_field: str | None = None
    columns: Texts = ()
    unit: str | None = None
    classes: Annotated[dict[str, Values], BeforeValidator(_by_place)] = Field(default_factory=dict)
    ignore: Values | None = None
    val: Texts = ()
    val_share: float = Field(default=0.2, ge=0, lt=1)
    features: Texts = ()
    survey: bool | None = None

    @property
    def metres(self) -> float:
        """Boxes that were drawn on the clouds have their unit."""
        return metres_per(self.box_unit or self.unit)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        values = [value for own in self.classes.values() for value in own]
        if repeated := [value for value in values if values.count(value) > 1]:
            raise ValueError(f"classes gives the value {repeated[0]!r} twice")
        if not all(self.classes.values()):
            raise ValueError("each of the classes needs a value")
        return self
