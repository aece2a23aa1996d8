"""A mix of two scans, and the spatial prior that makes it work."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lasermix import Mix, SpatialPrior
from lidar_models.pictures.clouds import MAX_POINTS
from lidar_models.pictures.figures import saved_figure

COLOURS = np.array(["#2f7fe0", "#f2701d"])


def draw_mix(xyz_a: np.ndarray, xyz_b: np.ndarray, mix: Mix, out: Path, *, names: Sequence[str]) -> None:
    """Both scans and both mixes, from above and from the sensor, coloured by the scan that each point came from."""
    scans = [np.column_stack([xyz, np.full(len(xyz), source)]) for source, xyz in enumerate((xyz_a, xyz_b))]
    titled = zip([*names, "first mix", "second mix"], [*scans, *mix(*scans)], strict=True)
    reach = 1 + np.percentile(np.hypot(*np.vstack([*scans, np.zeros(4)])[:, :2].T), 95)
    with saved_figure(out, "LaserMix", 18, 7) as figure:
        for (title, rows), (above, around) in zip(titled, figure.subplots(2, 4, height_ratios=[2, 1]).T, strict=True):
            x, y, z, source = rows[:: len(rows) // MAX_POINTS + 1].T
            angles = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
            for number, colour in enumerate(COLOURS):
                above.scatter(x[source == number], y[source == number], c=colour, s=0.6, linewidths=0)
                around.scatter(*angles[:, source == number], c=colour, s=0.6, linewidths=0)
            above.set(title=title, xlim=(-reach, reach), ylim=(-reach, reach), xlabel="x (m)", aspect="equal")
            around.set(xlim=(180, -180), xlabel="azimuth (°)", ylabel="inclination (°)")


def draw_priors(priors: Mapping[str, SpatialPrior], out: Path, *, classes: Sequence[str]) -> None:
    """For each titled partition, how every class that occurs is spread over its areas."""
    first = next(iter(priors.values()))
    present = np.flatnonzero(first.class_shares)
    with saved_figure(out, f"H(class) = {first.entropy:.3f} nats", 11, 2 + 2.6 * len(priors)) as figure:
        panels = figure.subplots(len(priors), sharex=True, squeeze=False)[:, 0]
        for panel, (title, prior) in zip(panels, priors.items(), strict=True):
            image = panel.imshow(prior.distributions[:, present], vmin=0, vmax=0.6, aspect="auto")
            panel.set(title=f"{title}: H(class | area) = {prior.conditional_entropy:.3f}", ylabel="area")
        names = [f"{classes[label]} ({100 * first.class_shares[label]:.2g}%)" for label in present.tolist()]
        panel.set_xticks(range(len(present)), names, rotation=45, ha="right")
        figure.colorbar(image, ax=panels, extend="max", label="share of the class's points")
