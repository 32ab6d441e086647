"""Hotseat beside the same engine at its stock settings."""
