"""Search of a library of files, of notes and of long documents, with one kind of index."""
