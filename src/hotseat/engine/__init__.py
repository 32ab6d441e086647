"""One llama.cpp server process: its launch, its supervision and a client for it."""
