"""The errors that Slicebeam raises, each with its exit status."""

import re

__all__ = ["DataError", "Error", "JobError", "UnavailableError"]

# After a URL's user, or as a parameter of a URL or of libpq's other form.
_PASSWORD = re.compile(r'(://[^\s:/@]*):[^\s/]*(?=@)|((?<=[?&; ])(?:ssl)?password=)[^\s&"]+', re.I)


class Error(Exception):
    """Any error of ours. Its message gives the place and the cause, then the remedy."""

    exit_status: int = 2

    def __str__(self) -> str:
        # A database's URL may be given by mistake wherever a path or a name belongs, and is then quoted.
        return _PASSWORD.sub(lambda found: found[1] or f"{found[2]}...", super().__str__())

    @classmethod
    def kind(cls) -> str:
        """The name of the public class that this one is, or derives from."""
        return next(base.__name__ for base in cls.__mro__ if base.__module__ == __name__)


class JobError(Error):
    """The job or the call is wrong. Running it again unchanged will not help."""

    exit_status = 2


class DataError(Error):
    """An input or a stored file is damaged, or is not what the job declares."""

    exit_status = 3


class UnavailableError(Error):
    """Worth trying again: an outage, a full disk, or another run holds the output."""

    exit_status = 4
