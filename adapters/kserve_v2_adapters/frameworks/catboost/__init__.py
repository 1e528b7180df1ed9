"""The adapter for CatBoost."""
