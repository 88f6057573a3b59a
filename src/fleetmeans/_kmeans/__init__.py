"""The K-Means estimators and functions, and storing and serving their models."""
