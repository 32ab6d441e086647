"""Retries, circuit breakers and failover, for any `Model`."""
