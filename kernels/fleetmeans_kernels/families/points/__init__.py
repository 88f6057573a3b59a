"""Rows of up to three features in a tree of boxes, which finds neighbors in logarithmic time."""
