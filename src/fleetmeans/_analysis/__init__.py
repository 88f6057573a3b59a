"""Choosing k, and reading a clustering."""
