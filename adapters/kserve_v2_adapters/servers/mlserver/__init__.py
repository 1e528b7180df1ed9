"""MLServer's settings, runtimes and command."""
