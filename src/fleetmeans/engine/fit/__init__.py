"""The loops of the K-Means family."""
