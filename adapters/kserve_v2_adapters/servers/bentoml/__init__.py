"""BentoML services, run by the real library."""
