"""Checkpoints of a workspace, from which a session's changes are shown and undone."""
