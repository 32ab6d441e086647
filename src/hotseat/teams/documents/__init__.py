"""Documents that are longer than the window: divided, reviewed part by part, and searched."""
