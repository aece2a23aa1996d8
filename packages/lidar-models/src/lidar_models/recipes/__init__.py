"""The named recipes. Each method has a file."""

from lidar_models.core.recipe import Recipe
from lidar_models.recipes import centerpoint, detr3d, groupfree3d, images, laser_mix, lasernet, link, pimae, ptv3

RECIPES: dict[str, Recipe] = {
    name: recipe
    for method in (link, ptv3, lasernet, centerpoint, laser_mix, pimae, detr3d, groupfree3d, images)
    for name, recipe in method.RECIPES.items()
}
