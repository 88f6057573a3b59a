"""The reference distance, and the margins of everything that estimates it."""
