"""The starts: k-means++, rows drawn by weight, and the optimal start for one feature."""
