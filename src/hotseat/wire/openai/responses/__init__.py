"""The server's side of OpenAI's Responses format."""
