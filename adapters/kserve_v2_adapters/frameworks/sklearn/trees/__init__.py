"""Answers small calls to forests and boosted trees with Treelite, in scikit-learn's own bits."""
