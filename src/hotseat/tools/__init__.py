"""What agents can call, and what stands between a call and its effect."""
