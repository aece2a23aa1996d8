"""Monocular 3D object detection."""
