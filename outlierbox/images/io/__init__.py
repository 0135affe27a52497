"""Input: image files, in-memory data sets, class labels and bounding-box annotations."""
