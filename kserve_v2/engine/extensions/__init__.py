"""The extensions of the protocol that need more than a codec."""
