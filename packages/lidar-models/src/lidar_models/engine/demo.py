"""The whole job in small, with no download: simulate streets, train, score unseen ones, draw one."""

from pathlib import Path
from typing import Any

from lidar_models.datasets import SemanticKITTI, SimulatedStreets
from lidar_models.engine.evaluate import evaluate
from lidar_models.engine.train import train
from lidar_models.files.saving import refuse_existing
from lidar_models.pictures.boxes import draw_boxes
from lidar_models.pictures.clouds import draw_cloud
from lidar_models.simulator import simulate
from lidar_models.support.progress import console

STEPS = 400
TITLE = "An unseen simulated street"


def run_demo(out: Path, *, device: str | None = None, steps: int = STEPS) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write the data, runs and pictures under `out`. Returns the segmenter's scores and the detector's."""
    refuse_existing(out)
    return _segment(out, device, steps), _detect(out, device, steps)


def _segment(out: Path, device: str | None, steps: int) -> dict[str, Any]:
    console.print(f"Simulating 46 streets in {out / 'data'}. The first run also compiles its kernels, once.")
    simulate(out / "data", train_scenes=40, val_scenes=6, frames=1)
    settings = {"steps": steps, "validations": 0, "model.voxel_size": 0.2, "optimizer.warmup_steps": steps // 20}
    model = train("link-semantickitti-small", out / "data", out=out / "run", settings=settings, device=device)

    data = SemanticKITTI(out / "data")
    cloud, truth = data.scans("val")[0]
    panels = {"prediction": model.predict(cloud).labels, "truth": truth}
    draw_cloud(cloud, out / "prediction.png", title=TITLE, panels=panels, classes=model.classes)
    return evaluate(model, data)


def _detect(out: Path, device: str | None, steps: int) -> dict[str, Any]:
    console.print(f"Simulating 100 streets with boxes in {out / 'boxes'}.")
    simulate(out / "boxes", format="kitti", train_scenes=80, val_scenes=20, frames=1)
    settings = {"steps": steps, "validations": 0}
    model = train("lasernet-simulated-small", out / "boxes", out=out / "detector", settings=settings, device=device)

    data = SimulatedStreets(out / "boxes")
    cloud, truth = data.scenes("val")[0]
    found = model.predict(cloud).scoring(0.3)
    draw_boxes(cloud, out / "detections.png", title=TITLE, classes=model.classes, detections=found, labels=truth)
    return evaluate(model, data, ious=[0.5])
