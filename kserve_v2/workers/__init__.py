"""Runs models in supervised processes or threads."""
