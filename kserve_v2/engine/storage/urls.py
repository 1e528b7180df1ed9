"""Tells a URL from a path, and picks the storage that reads it."""

import re
from importlib import import_module
from importlib.util import find_spec

from kserve_v2.engine.storage.remote import Remote
from kserve_v2.protocol.errors import LoadError

_EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure", "as": "azure", "hf": "hf"}
# Each extra has a module of its name here, which needs these libraries.
_LIBRARIES = {
    "s3": ("obstore", "boto3"),
    "gcs": ("obstore", "google.auth", "requests"),
    "azure": ("obstore",),
    "hf": ("huggingface_hub",),
}
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(.*)", re.S)
# A secret key may hold a slash, so a password does not end at the first one.
_CREDENTIALS = re.compile(r"^[^/]*@|^[^/]*:.*@|\?", re.S)


def is_url(place: object) -> bool:
    return isinstance(place, str) and bool(_URL.match(place))


def open_remote(url: str) -> Remote:
    """Makes no call. An error repeats the URL only once it is known to hold no secret."""
    scheme, _, rest = url.partition("://")
    if not (extra := _EXTRAS.get(scheme := scheme.lower())):
        known = ", ".join(f"{each}://" for each in _EXTRAS)
        raise LoadError(f"{scheme}:// cannot be read; give a local path, or one of {known}")
    if _CREDENTIALS.search(rest):
        raise LoadError(
            f"a {scheme}:// URL cannot hold credentials or a query; take out the part with "
            "@ or ?, and give credentials in the storage's usual variables"
        )
    if not all(map(find_spec, _LIBRARIES[extra])):
        raise LoadError(f"{scheme}:// needs the {extra} extra: pip install 'kserve-v2[{extra}]'")
    try:
        remote: Remote = import_module(f"kserve_v2.engine.storage.{extra}").connect(scheme, rest)
    except Exception as error:
        raise LoadError(f"{url}: {reason(error)}") from None
    return remote


def reason(error: BaseException) -> str:
    """One line, without the passwords and signatures that a library's URLs may hold."""
    text = " ".join(str(error).partition("Debug source:")[0].split()) or type(error).__name__
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)[:600]
