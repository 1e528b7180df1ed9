"""The adapter for MLflow's saved folders."""
