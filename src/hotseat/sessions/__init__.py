"""The append-only log of a conversation."""
