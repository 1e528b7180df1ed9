"""The four encodings, over the two transports. None of this is shared with the server."""
