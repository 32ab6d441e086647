"""Sessions in SQLite or PostgreSQL: one schema, and one set of queries."""
