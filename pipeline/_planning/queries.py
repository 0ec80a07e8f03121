"""A job's queries, from `queries` or from `plan`, and the connector that each reads from."""

from dataclasses import dataclass, field

from slicebeam._base.mistakes import Location
from slicebeam._base.passwords import without_password
from slicebeam._base.text import listed, quote
from slicebeam._storage import filesystem
from slicebeam.errors import JobError
from slicebeam.pipeline._config.job import Job
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query._connectors import factories, registry
from slicebeam.query._connectors.files import FileConnector, matching_files
from slicebeam.query._interface.connector import Connector, SourceSpec
from slicebeam.query._interface.source import Declared
from slicebeam.query._plans.declared_outputs import declared
from slicebeam.query._plans.plan_file import NO_MINIMUM, RowMinimum, load_plan, planned_queries
from slicebeam.query._plans.selector import build_selector


class NoInputError(JobError):
    """A source matches nothing."""


@dataclass(frozen=True)
class Query:
    number: int
    location: Location
    name: str | None
    selector: ExampleSelector = field(repr=False)  # Its source may hold a password.
    spec: SourceSpec
    declared: list[Declared] | None
    # The name of a direct query's tensor.
    direct: str | None = None
    minimum: RowMinimum = NO_MINIMUM
    ready: str | None = None


def read_queries(job: Job) -> list[Query]:
    if job.plan is not None:
        with job._file.blaming("plan"):
            path = job._file.resolve(job.plan)
            return [
                Query(
                    index,
                    ("plan",),
                    None,
                    one.selector,
                    SourceSpec(one.selector.collection_uri, job._file.folder, max_rejected=job.max_rejected),
                    None if one.direct else one.declared,
                    one.direct,
                    one.minimum,
                )
                for index, one in enumerate(planned_queries(load_plan(path), path))
            ]
    queries: list[Query] = []
    for index, keys in enumerate(job.queries or ()):
        if keys.name is not None and keys.name in (query.name for query in queries):
            raise job._file.error(("queries", index, "name"), "another query has this name.\nRename one.")
        with job._file.blaming("queries", index, "criteria"):
            selector = build_selector(keys.source, keys.criteria)
        spec = SourceSpec(
            keys.source,
            job._file.folder,
            options=keys.csv.model_dump() if keys.csv else None,
            max_rejected=job.max_rejected,
            **keys.model_dump(include={"format", "labels", "where", "sql", "version"}),
        )
        queries.append(
            Query(
                index,
                ("queries", index),
                keys.name,
                selector,
                spec,
                declared(keys.outputs) if keys.outputs else None,
                ready=keys.ready,
            )
        )
    return queries


def find_inputs(job: Job, query: Query, may_be_empty: bool = False) -> Connector:
    """A path without criteria is tried first, so that no factory need be imported.

    An address comes after the factories, one of which may have served it before Slicebeam could.
    """
    selector, spec = query.selector, query.spec
    has_criteria = selector.HasField("criteria")
    with job._file.blaming(*query.location):
        if spec.source in job._frames:
            return job._frames[spec.source].connect(spec)
        if not has_criteria and (found := registry.connect_to_path(spec)):
            return found
        installed = factories.installed_names() if has_criteria or spec.sql is None else []
        if factory := factories.first_to_handle(map(factories.load_factory, installed), selector):
            return factories.FactoryConnector.of(spec, factory.name, selector)
        if not has_criteria and (found := registry.connect_to_address(spec)):
            return found
    unhandled = (
        f"no factory can handle {quote(without_password(spec.source))} (installed: {listed(installed)})"
    )
    if has_criteria and job.plan is None:
        raise job._file.error(
            query.location,
            f"{unhandled}, and only a factory reads criteria.\n"
            'Install the factory\'s package, or remove "criteria" to read files.',
        )
    # A plan's criteria may have been answered elsewhere, by whatever wrote the files.
    if has_criteria and (files := matching_files(spec)):
        return FileConnector(spec, files)
    if may_be_empty and filesystem.has_store(spec.source):
        return FileConnector(spec, [])
    message = (
        f"no file matches {without_password(spec.resolve(spec.source))}"
        + (f", and {unhandled}" if installed or not filesystem.has_store(spec.source) else "")
        + ".\nCheck the source. A relative path starts at the job file's folder."
    )
    raise NoInputError(str(job._file.error(query.location, message)))
