"""A query's `where` and an output's `expr`: DuckDB SQL over one row's stored columns.

In the launcher, `syntax` parses an expression, `inputs` types the columns that it uses, and `binding` judges it and
finds its type. On workers, `evaluation` runs it. Both use `engine`. `_sources.computed` makes a source of all this.
"""
