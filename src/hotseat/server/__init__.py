"""`hotseat serve`: the gateway, the agent API and the console."""
