"""Plain functions from bytes to a request, and from a reply to bytes. Nothing here does I/O."""
