"""The owner of a loaded model: its memory plan, slots and KV tiers."""
