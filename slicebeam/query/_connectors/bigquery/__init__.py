"""A BigQuery table as a source, through the Storage Read API. `service` makes the calls."""
