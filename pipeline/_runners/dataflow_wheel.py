"""A wheel of the Slicebeam that is running, from a checkout or an installation, for Dataflow's workers."""

import ast
import base64
import hashlib
import importlib.metadata
import os
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import slicebeam
from slicebeam.errors import JobError

_PACKAGE = Path(slicebeam.__file__).parent
_KINDS = (".py", ".pyi", ".proto", ".json", ".typed")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: slicebeam\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder: str, extras: Collection[str] = ()) -> str:
    """Returns its path. It needs no build tool and no network, which a template's launcher may lack."""
    name = f"slicebeam-{slicebeam.__version__}"
    metadata = ["Metadata-Version: 2.1", "Name: slicebeam", f"Version: {slicebeam.__version__}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in _requirements(extras)]
    files = {str(path.relative_to(_PACKAGE.parent)): path.read_bytes() for path in sorted(_package_files())}
    files[f"{name}.dist-info/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{name}.dist-info/WHEEL"] = _WHEEL
    record = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[f"{name}.dist-info/RECORD"] = "".join([*record, f"{name}.dist-info/RECORD,,\n"]).encode()
    path = os.path.join(folder, f"{name}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, data in files.items():
            wheel.writestr(member, data)
    return path


def _package_files() -> Iterator[Path]:
    # In a checkout, three of the subpackages are links.
    for folder, _, names in os.walk(_PACKAGE, followlinks=True):
        yield from (Path(folder, name) for name in names if name.endswith(_KINDS))


def _requirements(extras: Collection[str]) -> list[str]:
    """What Slicebeam depends on, and the libraries of these extras, which a worker's pip cannot be asked for."""
    setup = _PACKAGE.parent / "setup.py"
    if (_PACKAGE / "pipeline").is_symlink() and setup.is_file():
        values = {
            node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0]): node.value
            for node in ast.walk(ast.parse(setup.read_bytes()))
            if isinstance(node, ast.keyword | ast.Assign)
        }
        by_extra = ast.literal_eval(values["SOURCE_EXTRAS"])
        added = [one for extra in sorted(extras) for one in by_extra.get(extra, ())]
        return [*ast.literal_eval(values["install_requires"]), *added]
    try:
        stated = (one.partition("; extra == ") for one in importlib.metadata.requires("slicebeam") or ())
        return [one for one, _, extra in stated if not extra or extra.strip("\"'") in extras]
    except importlib.metadata.PackageNotFoundError:
        raise JobError(
            f"{_PACKAGE}: this copy of Slicebeam does not say what it depends on.\nInstall it with pip."
        ) from None


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
