"""The gate that keeps a bad run from landing.

`config` is what a job may ask for, `profile` what is known of a run, and `rules` judges the one by the other. `gate` is
the step, and `cautions` what it says in a job with no checks. `feast_sample` warns of rows that Feast would miss.
"""
