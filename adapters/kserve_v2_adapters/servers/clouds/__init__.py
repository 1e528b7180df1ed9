"""Runs in a container on Vertex AI and on SageMaker."""
