"""Several model folders loaded as one model."""

import numpy as np
import pytest
import torch

from lidar_models import create_model, load_model, save_model

RECIPE = "link-semantickitti-small"


def test_an_ensemble_averages_logits(tmp_path):
    members = [
        create_model(RECIPE, settings={"input_channels": c}).eval() for c in (list("xyz"), [*"xyz", "intensity"])
    ]
    for number, member in enumerate(members):
        save_model(member, tmp_path / str(number))
    ensemble, points = load_model([tmp_path / "0", tmp_path / "1"], device="cpu"), torch.rand(300, 4)
    scores, labels = ((members[0](points[:, :3]) + members[1](points)) / 2).detach().softmax(1).max(1)
    result = ensemble.predict(torch.cat([points, torch.zeros(1, 4)]))
    np.testing.assert_array_equal(result.labels, [*labels, -1])
    np.testing.assert_allclose(result.scores[:-1], scores, rtol=1e-5)
    save_model(create_model(RECIPE, classes=3), tmp_path / "2")
    with pytest.raises(ValueError, match="same classes"):
        load_model([tmp_path / "0", tmp_path / "2"])
    with pytest.raises(ValueError, match="save each of its members"):
        save_model(ensemble, tmp_path / "3")
