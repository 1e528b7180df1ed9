"""The adapter for scikit-learn."""
