"""What a user may say about their own data. Whatever they leave out is found from the files."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from lidar_models.support.settings import Settings

Value = int | str  # as a file stores it


def _listed(values: Any) -> Any:
    return [values] if isinstance(values, int | str) else values


def _parted(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _by_place(classes: Any) -> Any:
    """In a plain list of names, each stands for its place."""
    is_list = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    return {name: place for place, name in enumerate(classes)} if is_list else classes


Values = Annotated[tuple[Value, ...], BeforeValidator(_listed)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class OwnData(Settings):
    label_field: str | None = None
    columns: Annotated[tuple[str, ...], BeforeValidator(_parted)] = ()  # the columns' names, in files with no header
    unit: str | None = None  # of the coordinates, in files that state none
    classes: Annotated[dict[str, Values], BeforeValidator(_by_place)] = Field(default_factory=dict)
    ignore: Values | None = None  # the values that mean "not annotated"
    val: Texts = ()  # folders, files or patterns below the data's folder
    val_share: float = Field(default=0.2, ge=0, lt=1)  # the last files, if nothing else says which to validate on
    features: Texts = ()  # further fields for the network to see
    survey: bool | None = None  # whether the clouds are maps, to be cut into tiles, and not a sensor's scans

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        values = [value for own in self.classes.values() for value in own]
        if repeated := [value for value in values if values.count(value) > 1]:
            raise ValueError(f"classes gives the value {repeated[0]!r} twice")
        if not all(self.classes.values()):
            raise ValueError("each of the classes needs a value")
        return self
