"""Finding, downloading, importing and reading GGUF files."""
