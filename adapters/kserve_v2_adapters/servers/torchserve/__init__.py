"""Serves TorchServe's archives and handlers, with no Java."""
