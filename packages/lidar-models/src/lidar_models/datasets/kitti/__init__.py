"""KITTI's object benchmark, and simulated streets in its layout."""
