"""The commands that tell what there is: `list` and `info`."""

from lidar_models.cli.printing import describe


def list_recipes() -> None:
    """List the recipes."""
    from lidar_models.recipes import RECIPES

    for name, recipe in RECIPES.items():
        length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
        print(f"{name:42}{describe(recipe.model)}; {length}")


def info() -> None:
    """Show versions, devices, and the back end that serves each device."""
    from importlib.metadata import version

    import linkconv
    from lidar_models.support.devices import available_devices

    ours = "lidar-models", "linkconv", "serialize-pc", "rangeview", "lasermix", "mmae3d"
    for package in (*ours, "torch", "numpy", "numba", "lightning"):
        print(f"{package:14}{version(package)}")
    for device in available_devices():
        print(f"{device:14}{linkconv.describe_backend(device)}")
