"""The text of the files that people save, and the places in it that can be cited."""

from hotseat.documents.reader import read_text

__all__ = ["read_text"]
