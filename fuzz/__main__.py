"""python -m fuzz TARGET [SECONDS]: fuzzes one parser. An input that breaks it is saved as fuzz-TARGET-*."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["slicebeam"], enable_loader_override=False):
    from fuzz.targets import TARGETS, accept_any_checksum


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    name, seconds = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 600
    make_seeds, parse = TARGETS[name]
    # libFuzzer exits the process itself, so the corpus stays for the next run.
    corpus = Path(tempfile.gettempdir(), f"slicebeam-fuzz-{name}")
    corpus.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(make_seeds(Path(scratch))):
            (corpus / f"seed-{number}").write_bytes(seed)
    accept_any_checksum()
    limits = ["-timeout=20", "-max_len=4096", "-malloc_limit_mb=64", "-rss_limit_mb=2048"]
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix=fuzz-{name}-", *limits, str(corpus)]
    atheris.Setup([sys.argv[0], *flags], parse)
    atheris.Fuzz()


main()
