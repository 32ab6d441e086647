"""Models that run in someone else's process."""
