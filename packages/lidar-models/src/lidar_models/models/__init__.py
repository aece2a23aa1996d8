"""Networks. A segmenter maps `points` (N, 3 + F) and `batch` (N,) to logits (N, classes)."""
