"""A table that a database URL names. The URL may hold a password, so no message shows it as it was given."""

import re
from dataclasses import dataclass, field

from recbole_cdsr.errors import CDSRError

_SCHEME = re.compile(r"[A-Za-z][\w+:]+://")  # with the colon of jdbc:postgresql, and longer than a drive's letter
_AT_SIGN_IN_A_SECRET = re.compile(r"@.*@|[?&]\w+=.*@", re.DOTALL)


def is_url(given: object) -> bool:
    return isinstance(given, str) and _SCHEME.match(given) is not None


def without_secrets(url: str) -> str:
    """The URL without its user, its password and its parameters, among which a password may be too."""
    scheme, _, rest = url.partition("://")
    if scheme.startswith("sqlite"):
        return url.partition("?")[0] if rest.startswith("/") else f"{scheme}://"
    if _AT_SIGN_IN_A_SECRET.search(rest):  # there is no telling where it ends
        raise CDSRError("The database URL has an @ in its user name, password or parameters. Write that as %40.")
    place = re.split(r"[?;]", rest.rpartition("@")[2])[0]
    return f"{scheme}://{place}"


@dataclass(frozen=True)
class DatabaseTable:
    url: str = field(repr=False)
    name: str

    def __str__(self) -> str:
        return f"the table {self.name} of {without_secrets(self.url)}"
