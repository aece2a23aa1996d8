"""The whole job in small, with no download: simulate streets, train, score unseen ones, draw one."""

from pathlib import Path
from typing import Any

from lidar_models.datasets import SemanticKITTI
from lidar_models.evaluation import evaluate
from lidar_models.files.saving import refuse_existing
from lidar_models.pictures import draw_cloud
from lidar_models.progress import console
from lidar_models.simulator import simulate
from lidar_models.training import train

STEPS = 400


def run_demo(out: Path, *, device: str | None = None, steps: int = STEPS) -> dict[str, Any]:
    """Write `data/`, `run/` and `prediction.png` under `out`, and return the scores."""
    refuse_existing(out)
    console.print(f"Simulating 46 streets in {out / 'data'}. The first run also compiles its kernels, once.")
    simulate(out / "data", train_scenes=40, val_scenes=6, frames=1)
    settings = {"steps": steps, "validations": 0, "model.voxel_size": 0.2, "optimizer.warmup_steps": steps // 20}
    model = train("link-semantickitti-small", out / "data", out=out / "run", settings=settings, device=device)

    data = SemanticKITTI(out / "data")
    cloud, truth = data.scans("val")[0]
    panels = {"prediction": model.predict(cloud).labels, "truth": truth}
    draw_cloud(cloud, out / "prediction.png", title="An unseen simulated street", panels=panels, classes=model.classes)
    return evaluate(model, data)
