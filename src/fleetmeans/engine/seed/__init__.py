"""The starting centers."""
