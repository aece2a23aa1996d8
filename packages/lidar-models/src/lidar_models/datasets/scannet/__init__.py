"""ScanNet: segmentation in 20 or 200 classes, and boxes."""
