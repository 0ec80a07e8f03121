"""Takes the password out of an address that is to be shown."""

import re

# Up to the next parameter, since a password may hold a bare "&".
_PARAMETER = re.compile(r"(?<=[?&])(?:\w*password|oauth_client_secret)=.*?(?:&(?=\w+=)|$)", re.I | re.S)
# Up to the last "@", since a password may hold a bare one.
_AFTER_USER = re.compile(r"(://[^:/]*):.*@", re.S)


def without_password(address: str) -> str:
    """Where a URL is malformed, it may lose more than its password. A path stays as it is."""
    if "://" not in address:
        return address
    shortened, count = _PARAMETER.subn("", address)
    return _AFTER_USER.sub(r"\1@", shortened.rstrip("?&") if count else address, count=1)
