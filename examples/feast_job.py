"""Prints the job that fills Feast's online store for one feature view, in place of `feast materialize`.

Run it where Feast is installed, after `feast apply`. It reads the registry, and touches neither data nor table:

    python feast_job.py REPOSITORY VIEW > job.yaml
"""

import argparse
import sys
from pathlib import Path

import yaml
from feast import BigQuerySource, FeatureStore, FileSource
from feast.errors import FeastObjectNotFoundException
from feast.infra.online_stores.bigtable import BigtableOnlineStore

TYPES = {
    "INT32": "int32",
    "INT64": "int64",
    "FLOAT": "float",
    "DOUBLE": "double",
    "BOOL": "bool",
    "STRING": "string",
    "BYTES": "bytes",
    "UNIX_TIMESTAMP": "int64",
}


def output_of(field, columns):
    kind = field.dtype.to_value_type().name
    name = "json" if kind == "JSON" else TYPES.get(kind.removesuffix("_LIST"))
    if name is None:
        sys.exit(f"{field.name} is {field.dtype}, which Slicebeam does not write. Leave this view to Feast.")
    more = {"list": True} if kind.endswith("_LIST") else {}
    more |= {"column": columns[field.name]} if field.name in columns else {}
    return {"type": name, **more} if more else name


def source_of(source, repository, project):
    if isinstance(source, FileSource):
        return source.path if "://" in source.path else str(repository / source.path)
    if isinstance(source, BigQuerySource) and source.table:
        return "bigquery://" + "/".join([project, *source.table.replace(":", ".").split(".")][-3:])
    print(f"Fill in the source: {source.name} is neither files nor a BigQuery table.", file=sys.stderr)
    return "SOURCE"


def job_of(store, view, repository):
    config, source = store.config, view.batch_source
    if getattr(config.online_store, "type", None) != "bigtable":
        sys.exit("This repository's online store is not Bigtable.")
    if source is None or any(
        getattr(view, name, None) for name in ("feature_transformation", "aggregations")
    ):
        sys.exit(f"Feast computes the features of {view.name}, and Slicebeam only copies them.")
    if not view.entity_columns or view.entity_columns[0].name == "__dummy_id":
        sys.exit(f"{view.name} has no entity. Leave this view to Feast.")
    if config.entity_key_serialization_version < 2:
        sys.exit("Slicebeam writes only the versions 2 and 3 of Feast's entity keys.")
    if source.created_timestamp_column:
        print(
            f"Of rows with one entity and event time, Feast takes the latest {source.created_timestamp_column}, "
            "and Slicebeam the last in the input.",
            file=sys.stderr,
        )
    project = config.online_store.project_id
    if project is None:
        print("Fill in PROJECT: feature_store.yaml names no project_id.", file=sys.stderr)
        project = "PROJECT"

    columns = {name: column for column, name in (source.field_mapping or {}).items()}
    fields, time = [*view.entity_columns, *view.features], source.timestamp_field
    outputs = {time: {"type": "int64", "column": columns[time]} if time in columns else "int64"}
    outputs |= {field.name: output_of(field, columns) for field in fields}
    keys = {
        "view": view.name,
        "entities": [field.name for field in view.entity_columns],
        "event_time": time,
        "key_version": config.entity_key_serialization_version,
    }
    if any(field.name == time for field in view.features):
        keys["features"] = [field.name for field in view.features]
    if times := [one.name for one in fields if one.dtype.to_value_type().name.startswith("UNIX_TIMESTAMP")]:
        keys["timestamps"] = times
    table = BigtableOnlineStore._get_table_name(config, view)
    return {
        "queries": [{"source": source_of(source, repository, project), "outputs": outputs}],
        "output": f"out/{view.name}",
        "table": f"bigtable://{project}/{config.online_store.instance}/{table}",
        "rows": [{"feast": keys}],
        "snapshot": True,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", type=Path, help="the folder with feature_store.yaml")
    parser.add_argument("view", help="the feature view's name")
    arguments = parser.parse_args()
    repository = arguments.repository.absolute()
    if not (repository / "feature_store.yaml").is_file():
        parser.error(f"{repository} has no feature_store.yaml")
    store = FeatureStore(str(repository))
    try:
        view = store.get_feature_view(arguments.view)
    except FeastObjectNotFoundException as error:
        sys.exit(f"{error}. Check the name, or run `feast apply`.")
    print(yaml.safe_dump(job_of(store, view, repository), sort_keys=False, default_flow_style=None), end="")


if __name__ == "__main__":
    main()
