"""A package, so that its test files share one server and one browser."""
