"""Other programs' JSON formats, to and from our types."""
