"""Masked pre-training on RGB-D frames."""
