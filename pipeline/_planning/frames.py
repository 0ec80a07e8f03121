"""The dataframes that `export` is given for some of a job's sources."""

from collections.abc import Mapping

from slicebeam._base.text import quote, suggest
from slicebeam.errors import JobError
from slicebeam.pipeline._config.job import Job
from slicebeam.query._connectors.frames import check_frame, copy_frame


def with_frames(job: Job, frames: Mapping[str, object]) -> Job:
    if not isinstance(frames, Mapping):
        raise JobError(f'sources is a {type(frames).__name__}.\nGive a dict, as in {{"users": frame}}.')
    names = [query.source for query in job.queries or ()]
    for name, frame in frames.items():
        if name not in names:
            raise JobError(
                f"sources: no query has the source {quote(str(name))}.\n{suggest(str(name), names)}"
            )
        check_frame(name, frame)
    return _with(job, frames)


def with_frames_copied(job: Job, folder: str) -> Job:
    return _with(job, {name: copy_frame(name, frame, folder) for name, frame in job._frames.items()})


def _with(job: Job, frames: Mapping[str, object]) -> Job:
    copy = job.model_copy()
    copy._frames = frames
    return copy
