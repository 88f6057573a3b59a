"""Distances as results."""
