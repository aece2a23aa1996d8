"""The names of splits."""

# The parts of each split; and for users' folders, one more split and the names that they give the parts.
SPLIT_PARTS = {"train": ("train",), "val": ("val",), "trainval": ("train", "val"), "test": ("test",)}
OWN_SPLITS = SPLIT_PARTS | {"all": ("train", "val", "test")}
SPLIT_FOLDERS = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(("test", "testing"), "test")
SPLIT_FOLDERS |= dict.fromkeys(("val", "valid", "validate", "validation", "eval", "evaluation", "holdout"), "val")
