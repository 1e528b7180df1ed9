"""The adapter for TensorFlow and Keras."""
