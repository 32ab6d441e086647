"""Messages, events, errors, the Model protocol, and what every layer needs of the system."""
