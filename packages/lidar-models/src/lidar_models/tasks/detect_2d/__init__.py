"""2D object detection in images."""
