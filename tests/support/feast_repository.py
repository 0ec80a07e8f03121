"""Makes repositories for a real Feast, which lives in an environment of its own and sees only the emulator."""

import json
import os
from pathlib import Path

HOW_TO_GET = "Needs Feast's own environment: run `make test-feast`, or set SLICEBEAM_FEAST to its folder."
INSTANCE = "bigtable://test-project/test-instance"
# Older releases of Feast report their use unless they are told not to.
QUIET = ["env", "FEAST_USAGE=False", "FEAST_TELEMETRY=False"]


def find_programs():
    """The `bin` folder of Feast's environment, or None."""
    folder = os.environ.get("SLICEBEAM_FEAST")
    return Path(folder).absolute() / "bin" if folder else None


def write_repository(folder, definitions, key_version=3):
    """The project takes the folder's name. Returns the start of a `feast` command for it."""
    if not os.environ.get("BIGTABLE_EMULATOR_HOST"):
        raise RuntimeError("BIGTABLE_EMULATOR_HOST is not set, and tests never talk to the real service.")
    settings = {
        "project": folder.name,
        "provider": "local",
        "registry": str(folder / "registry.db"),
        "online_store": {"type": "bigtable", "project_id": "test-project", "instance": "test-instance"},
        "entity_key_serialization_version": key_version,
    }
    folder.mkdir()
    (folder / "feature_store.yaml").write_text(json.dumps(settings))
    (folder / "definitions.py").write_text(definitions)
    return [*QUIET, find_programs() / "feast", "--chdir", folder]
