"""The scans of dense rows."""
