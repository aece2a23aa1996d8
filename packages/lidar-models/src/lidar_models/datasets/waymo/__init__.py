"""The Waymo Open Dataset's segmentation."""
