"""A package for each framework. Each serves one saved model, with no settings needed."""
