"""Delta and Iceberg tables. The format's own library reads the log, in the launcher, and workers read the data files.

`detect` tells a table by its folder. `delta` and `iceberg` each pin a `table` and give a `connector.LakeConnector`,
and `resuming` finds what an incremental job has not read of it. The other modules serve the format in their name.
"""
