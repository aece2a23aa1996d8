"""The public names can be found, and are documented."""

import importlib

from integration.public_names import docstring_gaps, public_names


def test_nine_in_ten_have_args_and_an_example():
    gaps = docstring_gaps()
    assert {"linkconv.voxelize", "lidar_models.load_model", "lidar_models.transfer.transfer_weights"} <= gaps.keys()
    incomplete = {path: missing for path, missing in gaps.items() if missing}
    assert len(incomplete) <= 0.1 * len(gaps), incomplete


def test_dir_lists_them():
    for module, names in public_names().items():
        assert set(names) <= set(dir(importlib.import_module(module))), module
