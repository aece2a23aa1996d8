"""The machinery of the published tables, on tiny simulated data in the official layouts."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch

from integration.reproduce import claims, tables
from integration.reproduce.__main__ import main
from integration.reproduce.published import SIZES, TABLES
from integration.reproduce.runs import Workshop
from integration.tiny_recipes import tiny_settings
from lidar_models import evaluate, load_model, load_recipe
from lidar_models.datasets import open_dataset

pytestmark = pytest.mark.usefixtures("one_thread")

# Of each table, rows that between them use every way of training and scoring.
TRIED = {
    "link-segmentation": ["kernel 3 × 2", "minkunet"],
    "link-detection": ["CenterPoint"],
    "ptv3": ["s3dis, the paper", "scannet200, the paper"],
    "ptv3-extreme": ["ptv3-extreme-waymo, three models"],
    "lasernet": ["KITTI"],
    "lasermix": ["fidnet, nuscenes, 50%, lasermix", "cylinder3d, scribblekitti, 50%, cps"],
    "pimae": [
        f"{name}, pre-trained" for name in ("groupfree3d-scannet", "detr-scannet", "monodetr-kitti", "few-shot-fc100")
    ],
    "pimae-ablations": ["specific_depth 2, shared_depth 2"],
}


@pytest.fixture
def shop(layouts, tmp_path):
    return Workshop(tmp_path, layouts, tmp_path, tiny_settings, "cpu")


def rows_of(table, labels):
    rows = [row for row in TABLES[table] if row.label in labels]
    assert {row.label for row in rows} == set(labels)
    # The simulator writes no test scenes for nuScenes.
    return [replace(row, split="val") if row.on_server and row.runs[0].data == "nuscenes" else row for row in rows]


def test_every_row_has_valid_runs_or_a_reason(layouts, shop):
    by_name, rows = {}, [row for table in TABLES.values() for row in table]
    for row in rows:
        assert row.runs or row.note
        for run in row.runs:
            recipe = load_recipe(run.recipe, run.settings)
            assert by_name.setdefault(run.name, run) == run
            assert (recipe.train_split == "trainval") == row.on_server
            assert row.on_server or run.data in SIZES
            assert row.tolerance == (0.5 if "released weights" in row.label else 1.0)
    files = [tables._result_file(shop, row) for row in rows if row.runs]
    assert len(set(files)) == len(files) > 200
    assert len(open_dataset(layouts["s3dis"], "s3dis").frames("not-area1")) == 6


@pytest.mark.parametrize("table", TRIED)
def test_jobs_fill_a_table(shop, table):
    rows = rows_of(table, TRIED[table])
    jobs = tables.jobs_of(rows)
    assert tables.assembled(shop, rows).count("not run") == len(rows)
    if jobs[-1].needs:
        with pytest.raises(ValueError, match=r"comes after [01]"):
            tables.do_job(shop, rows, len(jobs) - 1)
    for index in range(len(jobs)):
        tables.do_job(shop, rows, index)
    assert tables.listing(shop, rows).count(", done") == len(jobs)
    for row, line in zip(rows, tables.assembled(shop, rows).splitlines()[2:], strict=True):
        assert ("upload" if row.on_server else "not comparable: the recipe was changed") in line
        assert not row.on_server or tables._submission(shop, row).stat().st_size
        assert all((shop.path(run) / "transferred.txt").exists() == bool(run.init) for run in row.runs)


def test_a_job_is_done_once_on_its_level_and_judged_by_its_tolerance(shop, layouts):
    (row,) = rows = rows_of("lasermix", ["fidnet, semantickitti, 50%, supervised"])
    tables.do_job(shop, rows, 0)
    folder, file = shop.path(row.runs[0]), tables._result_file(shop, row)
    result, log = json.loads(file.read_text()), (folder / "log.jsonl").read_text()
    on_points, on_pixels = (
        evaluate(load_model(folder, settings={"score_on": level}), layouts["semantickitti"])
        for level in ("points", "cells")
    )
    assert result["miou"] == on_pixels["miou"] != on_points["miou"]
    tables.do_job(shop, rows, 0)
    assert (folder / "log.jsonl").read_text() == log
    with pytest.raises(ValueError, match="started with another steps"):
        tables.do_job(replace(shop, changes=lambda name: tiny_settings(name) | {"steps": 3}), rows, 0)
    for miou, scans, verdict in (56.3, 4071, "within 1.0"), (56.1, 4071, "**-1.10**"), (57.2, 2, "2 of 4071 frames"):
        file.write_text(json.dumps({"miou": miou, "scans": scans, "changes": {}}))
        assert verdict in tables.assembled(shop, rows)
        assert ("our own draw of labelled scans" in tables.assembled(shop, rows)) == (scans == 4071)


def test_lasermix_runs_on_the_authors_list(shop, layouts, tmp_path):
    (row,) = rows = rows_of("lasermix", ["fidnet, semantickitti, 50%, lasermix"])
    shop.splits = tmp_path / "split"
    with pytest.raises(FileNotFoundError, match=r"semantickitti_50pct\.txt"):
        tables.do_job(shop, rows, 0)
    frames = open_dataset(layouts["semantickitti"], "semantickitti").frames("train")
    (shop.splits / "semantickitti").mkdir(parents=True)
    (shop.splits / "semantickitti/semantickitti_50pct.txt").write_text("/train/" + "/".join(frames[-1].parts[-3:]))
    tables.do_job(shop, rows, 0)
    assert json.loads((shop.path(row.runs[0]) / "split.json").read_text())["labelled"] == [len(frames) - 1]
    tables._result_file(shop, row).write_text(json.dumps({"miou": 61.4, "scans": 4071, "changes": {}}))
    assert tables.assembled(shop, rows).endswith("| within 1.0 |")


@pytest.mark.parametrize(("table", "rows"), [("pimae", 4), ("pimae-ablations", 12)])
def test_pimaes_3detr_scores_say_how_their_loader_differs(shop, table, rows):
    lines = tables.assembled(shop, TABLES[table]).splitlines()[2:]
    noted = [row for row, line in zip(TABLES[table], lines, strict=True) if "swaps a room with no boxes" in line]
    assert len(noted) == rows
    assert all(row.runs[0].recipe.startswith("3detr") and "stock" not in row.label for row in noted)


def test_released_weights_are_imported_and_not_trained(samples, shop):
    golden, prefix = np.load(samples / "golden/link_seg_tiny.npz"), "unet_cos_x_r2s3g1/state/"
    state = {key.removeprefix(prefix): torch.from_numpy(golden[key]) for key in golden if key.startswith(prefix)}
    rows, shop = rows_of("link-segmentation", ["link, released weights"]), replace(shop, changes=lambda name: {})
    assert "the authors' weights, as link-semantickitti.pth" in tables.listing(shop, rows)
    torch.save({"model": state}, shop.checkpoints / "link-semantickitti.pth")
    tables.do_job(shop, rows, 0)
    assert "2 of 4071 frames" in tables.assembled(shop, rows)


def test_the_command_says_what_it_needs_and_runs_a_job(layouts, tmp_path, capsys):
    main(["tables", "link-segmentation", "--out", str(tmp_path)])
    assert "give its folder as --data semantickitti=FOLDER" in capsys.readouterr().out
    job = ["tables", "link-segmentation", "--out", str(tmp_path), "--index", "12"]
    with pytest.raises(FileNotFoundError, match="needs the whole of semantickitti"):
        main(job)
    main([*job, f"--data=semantickitti={layouts['semantickitti']}", "--set=steps=1", "--set=model.channels=8"])
    (entry,) = tmp_path.glob("results/minkunet-semantickitti_train_split-trainval/*.zip")
    assert "sequences/11/predictions/000001.label" in zipfile.ZipFile(entry).namelist()


def test_a_gap_within_the_spread_is_inconclusive():
    assert claims.verdict([3, 4, 5], [1, 2, 3.1]) == "+2.0: inconclusive"
    assert claims.verdict([5], [1, 2, 3]) == "+3.0: holds"
    assert claims.verdict([1, 1.5, 2], [4, 4, 4]) == "-2.5: **disagrees**"


def test_a_claim_reuses_its_runs(shop, layouts):
    shop.folders = {"drives": layouts["semantickitti"]}
    frames, ensemble = claims.report(shop, "ptv3")
    assert (frames.count("–"), ensemble.count("–"), len(list(shop.out.glob("runs/*")))) == (2, 1, 6)
