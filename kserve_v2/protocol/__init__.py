"""The protocol's values and rules. Nothing here does I/O."""
