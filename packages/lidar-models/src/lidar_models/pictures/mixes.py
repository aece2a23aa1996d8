"""A mix of two scans, and the spatial prior that makes it work."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lasermix import Mix, SpatialPrior
from lidar_models.pictures.figures import saved_figure, thinned, view_angles

COLOURS = np.array(["#2f7fe0", "#f2701d"])


def draw_mix(xyz_a: np.ndarray, xyz_b: np.ndarray, mix: Mix, out: Path, *, names: Sequence[str]) -> None:
    """Draw both scans and both mixes in the bird's-eye and range views, coloured by the scan of each point."""
    scans = [np.column_stack([xyz, np.full(len(xyz), source)]) for source, xyz in enumerate((xyz_a, xyz_b))]
    titled = zip([*names, "first mix", "second mix"], [*scans, *mix(*scans)], strict=True)
    reach = 1 + np.percentile(np.hypot(*np.vstack([*scans, np.zeros(4)])[:, :2].T), 95)
    with saved_figure(out, "LaserMix", 18, 7) as figure:
        panels = figure.subplots(2, 4, height_ratios=[2, 1]).T
        for (title, rows), (bev, range_view) in zip(titled, panels, strict=True):
            for source, colour in enumerate(COLOURS):
                xyz = thinned(rows[rows[:, 3] == source, :3])
                bev.scatter(*xyz[:, :2].T, c=colour, s=0.6, linewidths=0)
                range_view.scatter(*view_angles(xyz).T, c=colour, s=0.6, linewidths=0)
            bev.set(title=title, xlim=(-reach, reach), ylim=(-reach, reach), xlabel="x (m)", aspect="equal")
            range_view.set(xlim=(180, -180), xlabel="azimuth (°)", ylabel="inclination (°)")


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
