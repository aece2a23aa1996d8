"""Images with 2D boxes in COCO's format."""
