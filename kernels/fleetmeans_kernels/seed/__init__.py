"""k-means++."""
