"""The scan of dense rows against panels of 16 centers."""
