"""hotseat.toml, turned into objects."""
