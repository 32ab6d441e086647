"""The server's side of OpenAI's and Anthropic's formats: requests to read, replies to write."""
