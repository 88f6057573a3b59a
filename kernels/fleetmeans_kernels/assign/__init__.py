"""Scans: each finds every row's nearest center in its own way."""
