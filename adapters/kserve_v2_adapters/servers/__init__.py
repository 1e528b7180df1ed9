"""A package for each server that we stand in for: its folders, flags and API."""
