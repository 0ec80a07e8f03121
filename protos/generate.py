"""Regenerates the modules and stubs beside the .proto files, or checks that they are current."""

import argparse
import sys
import tempfile
from importlib import resources
from pathlib import Path

_FOLDER = Path(__file__).resolve().parent
# The descriptor pool is global and keyed by file path, so ours must not be a bare "plan.proto".
_REGISTERED_FOLDER = "slicebeam/protos"
# protoc's stubs use a bare Mapping, which strict mypy refuses.
_HEADERS = {".py": "", ".pyi": '# mypy: disable-error-code="type-arg"\n'}


def generate(folder: Path) -> dict[str, str]:
    """The text of each generated file, by name."""
    from grpc_tools import protoc

    with tempfile.TemporaryDirectory() as scratch:
        status = protoc.main(
            [
                "protoc",
                f"--proto_path={_REGISTERED_FOLDER}={folder}",
                f"--proto_path={resources.files('grpc_tools') / '_proto'}",
                f"--python_out={scratch}",
                f"--pyi_out={scratch}",
                *(f"{_REGISTERED_FOLDER}/{source.name}" for source in sorted(folder.glob("*.proto"))),
            ]
        )
        if status:
            raise SystemExit(status)
        written = Path(scratch, _REGISTERED_FOLDER).iterdir()
        return {file.name: _HEADERS[file.suffix] + file.read_text() for file in written}


def outdated(folder: Path) -> list[str]:
    """The generated files that are missing, differ or have no source any more."""
    wanted, found = generate(folder), {file.name: file.read_text() for file in folder.glob("*_pb2.py*")}
    return sorted(name for name in wanted | found if wanted.get(name) != found.get(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is out of date")
    if parser.parse_args().check:
        if names := outdated(_FOLDER):
            sys.exit(f"protos/: out of date: {', '.join(names)}.\nRun python protos/generate.py.")
        return
    generated = generate(_FOLDER)
    for file in _FOLDER.glob("*_pb2.py*"):
        if file.name not in generated:
            file.unlink()
    for name, text in generated.items():
        (_FOLDER / name).write_text(text)


if __name__ == "__main__":
    main()
