"""The rows of a SELECT statement, as a source. `connector` is common to `postgres`, `sqlite` and `duck`."""
