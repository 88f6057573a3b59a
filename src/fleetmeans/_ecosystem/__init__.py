"""Crossing over to scikit-learn: converting models, and speeding up its own classes."""
