"""Checking an answer's quotations against the documents that its session has seen."""
