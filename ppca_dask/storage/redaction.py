"""Keep credentials out of messages and saved metadata."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

_USER_INFO = re.compile(r"(?<=://)(?:[^/\s\"@]*@)+")
# Secret keys often hold a slash, which people paste into a URL unescaped. A port is no password.
_PASSWORD_WITH_SLASH = re.compile(r"(?<=://)[^/\s\":@\[]+:(?!\d+/)[^\s\"@]+@")
_PASSWORD_WITH_SPACE = re.compile(r"(?<=://)[^/\s\":@\[]+:(?!\d+\b)[^/\n\"@]+@")
_QUERY = re.compile(r"\?[^\s\"'\\<>?]*=[^\s\"'\\<>]*")
_SIGNED = re.compile(r"[?&][^=&]*(sig|token|key|cred|secret|pass|auth|jwt|hmac)[^=&]*=", re.I)
# A web server's token may go by any name, or by none.
_WEB_QUERY = re.compile(r"(https?://[^\s\"'<>?]*)\?[^\s\"'\\<>]*")
_PUBLIC_OPTIONS = {"endpoint_url", "region_name", "addressing_style", "protocol", "host"}
_PUBLIC_OPTIONS |= {"fo", "remote_protocol", "target_protocol"}  # Kerchunk's references
# Hiding a value as short as "a" would only garble the message.
_SHORTEST_SECRET = 4


def redact(text: object, storage_options: Mapping[str, Any] | None = None) -> str:
    """Remove URL user info, queries that could hold a token, and the values of `storage_options`.

    >>> redact("https://ada:hunter2@example.org/sst.zarr?X-Amz-Signature=abc")
    'https://example.org/sst.zarr'
    >>> redact("hunter2 was refused", {"secret": "hunter2"})
    '*** was refused'
    """
    clean = str(text)
    for user_info in (_PASSWORD_WITH_SLASH, _USER_INFO, _PASSWORD_WITH_SPACE):
        clean = user_info.sub("", clean)
    clean = _WEB_QUERY.sub(r"\1", clean)
    clean = _QUERY.sub(lambda query: "" if _SIGNED.search(query[0]) else query[0], clean)
    for secret in sorted(set(_secrets(storage_options)), key=len, reverse=True):
        clean = clean.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return clean


def _secrets(option: Any) -> Iterator[str]:
    if isinstance(option, Mapping):
        option = [value for name, value in option.items() if name not in _PUBLIC_OPTIONS]
    if isinstance(option, list | tuple):
        for value in option:
            yield from _secrets(value)
    elif isinstance(option, bytes):
        yield from _secrets(option.decode(errors="replace"))
    elif isinstance(option, str) and len(option) >= _SHORTEST_SECRET:
        yield option
