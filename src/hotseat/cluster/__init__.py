"""Runs on workers that Temporal hands work to, and that share a PostgreSQL store."""
