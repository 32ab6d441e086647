"""Several agents on one task: a small policy per mode, and one runner."""
