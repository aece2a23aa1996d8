"""Semantic segmentation: a label for each point."""
