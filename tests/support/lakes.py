"""Delta and Iceberg tables, written by their own libraries.

Neither library writes deletion vectors, position deletes or a Delta rename. Those commits are made here, and the tests
have the library read them too.
"""

import base64
import json
import string
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.catalog import load_catalog
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap64

_TO_Z85 = bytes.maketrans(
    (string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~").encode(),
    (string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#").encode(),
)


def write_delta(table: pa.Table, folder: Path) -> dict:
    write_deltalake(folder / "delta", table)
    return {"source": str(folder / "delta")}


def write_iceberg(table: pa.Table, folder: Path) -> dict:
    new_iceberg(folder / "iceberg", table.schema).append(table)
    return {"source": str(folder / "iceberg")}


def append(root, partition_by=None, **columns):
    write_deltalake(root, pa.table(columns), mode="append", partition_by=partition_by, schema_mode="merge")


def delta_actions(root, kind):
    commits = sorted(Path(root, "_delta_log").glob("*.json"))
    actions = (json.loads(line) for commit in commits for line in commit.read_text().splitlines())
    return [action[kind] for action in actions if kind in action]


def delta_commit(root, *actions):
    version = len(list(Path(root, "_delta_log").glob("*.json")))
    Path(root, f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def change_delta_schema(root, change):
    """`change` edits the list of fields in place, and may return further metadata."""
    metadata = delta_actions(root, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    more = change(schema["fields"]) or {}
    delta_commit(root, {"metaData": metadata | {"schemaString": json.dumps(schema)} | more})


def add_deletion_vector(root, rows, inline=False, file=0):
    """Deletes these rows of one file, counted in the order of the commits, and returns that file's path."""
    if "deletionVectors" not in (DeltaTable(root).protocol().reader_features or ()):
        features = dict.fromkeys(("readerFeatures", "writerFeatures"), ("deletionVectors",))
        delta_commit(root, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    adds = delta_actions(root, "add")
    add = [one for one in adds if one["path"] == adds[file]["path"]][-1]
    content, name = (1681511377).to_bytes(4, "little") + BitMap64(rows).serialize(), uuid.uuid4()
    vector = {"sizeInBytes": len(content), "cardinality": len(rows)}
    if inline:
        vector |= {"storageType": "i", "pathOrInlineDv": _z85(content)}
    else:
        Path(root, f"deletion_vector_{name}.bin").write_bytes(b"\1" + _framed(content))
        vector |= {"storageType": "u", "pathOrInlineDv": _z85(name.bytes), "offset": 1}
    removal = {key: add.get(key) for key in ("path", "deletionVector")} | {"dataChange": True}
    delta_commit(root, {"remove": removal}, {"add": add | {"deletionVector": vector}})
    return Path(root, unquote(add["path"]))


def _z85(content):
    return base64.b85encode(content, pad=True).translate(_TO_Z85).decode()


def _framed(content):
    return len(content).to_bytes(4, "big") + content + zlib.crc32(content).to_bytes(4, "big")


def catalog_settings(root):
    return {"type": "sql", "uri": f"sqlite:///{Path(root).parent}/catalog.sqlite"}


def new_iceberg(root, schema, name="ns.t"):
    Path(root).mkdir(parents=True, exist_ok=True)
    catalog = load_catalog("lake", **catalog_settings(root))
    catalog.create_namespace_if_not_exists("ns")
    return catalog.create_table(name, schema, location=f"file://{root}")


def data_files(table):
    return [task.file for task in table.scan().plan_files()]


def described(path, content=manifest.DataFileContent.DATA, format="PARQUET", rows=1):
    return manifest.DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=manifest.FileFormat[format],
        partition=Record(),
        record_count=rows,
        file_size_in_bytes=Path(path).stat().st_size,
    )


class _DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES


def iceberg_commit(table, operation, file):
    """Adds a file to an unpartitioned table. With the operation `replace`, it takes the place of all others."""
    parent, id = table.current_snapshot(), table.metadata.new_snapshot_id()
    number, base = table.metadata.next_sequence_number(), f"{table.location()}/metadata/{id}"
    kind = _DeleteManifestWriter if file.content else manifest.ManifestWriterV2
    with kind(table.spec(), table.schema(), table.io.new_output(f"{base}-m0.avro"), id, "null") as writer:
        added = manifest.ManifestEntryStatus.ADDED
        writer.add(manifest.ManifestEntry.from_args(status=added, snapshot_id=id, data_file=file))
    output = table.io.new_output(f"{base}.avro")
    with manifest.write_manifest_list(2, output, id, parent.snapshot_id, number, "null") as listing:
        kept = [] if operation == "replace" else parent.manifests(table.io)
        listing.add_manifests([writer.to_manifest_file(), *kept])
    snapshot = Snapshot(
        snapshot_id=id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=number,
        manifest_list=output.location,
        summary=Summary(Operation(operation)),
        schema_id=table.schema().schema_id,
    )
    main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), main))
    table.refresh()


def _new_file(table, suffix):
    return Path(table.location().removeprefix("file://"), "data", f"{uuid.uuid4()}.{suffix}")


def add_position_deletes(table, rows_by_file):
    pairs = [{"file_path": name, "pos": row} for name, rows in rows_by_file.items() for row in rows]
    pq.write_table(pa.Table.from_pylist(pairs), path := _new_file(table, "parquet"))
    iceberg_commit(
        table, "delete", described(path, manifest.DataFileContent.POSITION_DELETES, rows=len(pairs))
    )
    return path


def add_puffin_vectors(table, rows_by_file):
    content, blobs = b"PFA1", []
    for name, rows in rows_by_file.items():
        blob = _framed(b"\xd1\xd3\x39\x64" + BitMap64(rows).serialize())
        place = {"offset": len(content), "length": len(blob), "properties": {"referenced-data-file": name}}
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1} | place
        )
        content += blob
    footer, path = json.dumps({"blobs": blobs}).encode(), _new_file(table, "puffin")
    path.write_bytes(content + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1")
    iceberg_commit(table, "delete", described(path, manifest.DataFileContent.POSITION_DELETES, "PUFFIN"))
    return path


def compact_iceberg(table):
    rows, path = table.scan().to_arrow().cast(table.schema().as_arrow()), _new_file(table, "parquet")
    pq.write_table(rows, path)
    iceberg_commit(table, "replace", described(path, rows=len(rows)))
