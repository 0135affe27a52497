"""The image metrics: their names, and their computation from pixel arrays."""
