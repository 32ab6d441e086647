"""Messages, events, errors and the Model protocol. Imports nothing else of ours."""
