"""Spreads a stage's tasks over the cores of the launcher's machine. Threads would not do, as they share Python's lock.

`pool` hands out the tasks, `process` is the launcher's end of one worker, `worker` is the other end, and `machine` says
how many workers there may be. `inline` runs steps on a pool without Beam.
"""
