"""From labels to new centers."""
