"""The console at `/ui`: a static page, and the two calls that feed it."""
