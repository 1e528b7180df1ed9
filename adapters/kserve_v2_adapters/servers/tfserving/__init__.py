"""Stands in for the REST API of TensorFlow Serving."""
