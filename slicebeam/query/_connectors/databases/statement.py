"""A query's `sql`. Only the database parses it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from slicebeam._base.text import one_line
from slicebeam._base.time import with_zone
from slicebeam.errors import JobError
from slicebeam.query._interface.connector import SourceSpec

ONLY_SELECT = "Give one SELECT statement, which writes nothing."
# Whatever is quoted or a comment, and then the two tokens that matter outside those.
_TOKENS = re.compile(
    r"""\b[Ee]'(?:\\.|''|[^'\\])*' | '[^']*' | "[^"]*" | `[^`]*` | --[^\n]* | /\*.*?\*/
    | (?<![\w$])\$(?P<tag>\w*)\$.*?\$(?P=tag)\$ | ; | (?<![\w$])\$as_of\b""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Statement:
    text: str
    # In UTC. It is settled once, so that every attempt reads with the same.
    as_of: datetime

    @classmethod
    def of(cls, spec: SourceSpec, place: str) -> "Statement":
        if not spec.sql:
            raise JobError(
                f'{place}: a database needs "sql", the statement that gives its rows.\n'
                'Add it, as in "sql: SELECT * FROM users". On the command line, it is --sql.'
            )
        if re.search("[\0\ud800-\udfff]", spec.sql):
            raise JobError(f'{place}: "sql" holds a NUL, or bytes that are not UTF-8.\nRemove them.')
        return cls(spec.sql, with_zone(spec.as_of or datetime.now(UTC)).astimezone(UTC))

    def spelled(self, as_of: str, semicolon: str = ";") -> str:
        """The text, with the database's own way to name the parameter. Its value never goes into the text."""
        words = {"$as_of": as_of, ";": semicolon}
        return _TOKENS.sub(lambda token: words.get(token[0], token[0]), self.text)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def wrong_statement(place: str, message: object, remedy: str = 'Correct "sql".') -> JobError:
    return JobError(f"{place}: the statement failed ({one_line(message)}).\n{remedy}")
