"""Runs in the front process, and knows the wires: ports, connections, routes and codecs."""
