"""Sends a run's changes to the table.

`stages.py` has the stages, and `send_changes.py` what they share. `lanes.py` divides their work, and `resume.py`
decides whether what an earlier attempt has sent still counts. `sending.py` and `table_stage.py` have what
`repair` uses too.
"""
