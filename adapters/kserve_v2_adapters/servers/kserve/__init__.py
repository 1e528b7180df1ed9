"""Runs in a container in place of the servers that KServe and Seldon Core ship."""
