"""Starts, watches and replaces workers, and sends them their calls."""
