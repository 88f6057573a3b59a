"""The clustering methods that are not K-Means."""
