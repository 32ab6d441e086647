"""An agent, and the run that streams its work."""
