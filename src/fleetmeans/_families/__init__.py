"""The estimators that are not K-Means."""
