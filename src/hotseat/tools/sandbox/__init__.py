"""Runs programs within limits, and out of reach of all but the workspace."""
