"""The parts that commands which repeat a call have in common."""

import re
import shlex

from kserve_v2_conformance.options import Options

LONGEST_BODY = 2000


def connection_flags(options: Options, header: str, ca: str, cert: str, key: str) -> str:
    """A header's value may be a secret, so a variable named after it stands in."""
    files = {ca: options.ca_cert, cert: options.client_cert, key: options.client_key}
    words = [f"{flag} {shlex.quote(file)}" for flag, file in files.items() if file]
    for name in options.headers:
        variable = re.sub(r"\W", "_", name).upper()
        words.append(f'{header} {shlex.quote(name + ": ")}"${variable}"')
    return "".join(f" {word}" for word in words)
