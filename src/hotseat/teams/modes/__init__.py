"""The built-in modes, one to a file."""
