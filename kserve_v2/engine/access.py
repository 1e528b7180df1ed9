"""The one check of a caller's key, for every route and every gRPC method."""

import hmac
from enum import Enum
from hashlib import sha256

from kserve_v2.protocol.errors import InvalidRequest
from kserve_v2.protocol.messages import RawHeaders


class KeyNeeded(Enum):
    NOTHING = "health probes"
    API_KEY = "all else"
    CONTROL_KEY = "loading and unloading"


class Access:
    """With no control key, the API key serves for control too. The control key serves for all."""

    def __init__(self, api_key: str, control_key: str) -> None:
        # Digests, so that the time of a comparison does not tell a key's length either.
        self._api = sha256(api_key.encode()).digest() if api_key else b""
        self._control = sha256(control_key.encode()).digest() if control_key else self._api

    def check(self, headers: RawHeaders, need: KeyNeeded) -> None:
        if need is KeyNeeded.NOTHING or (need is KeyNeeded.API_KEY and not self._api):
            return
        offered = [digest for header in headers if (digest := _offered(*header))]
        if any(hmac.compare_digest(each, self._control) for each in offered):
            return
        if not any(hmac.compare_digest(each, self._api) for each in offered):
            kind = (
                "API key"
                if need is KeyNeeded.API_KEY or self._api == self._control
                else "control key"
            )
            fault = f"the {kind} is wrong" if offered else f"this call needs the {kind}"
            raise InvalidRequest(f'{fault}; send it as "Authorization: Bearer KEY"', 401)
        if need is KeyNeeded.CONTROL_KEY:
            raise InvalidRequest("this call needs the control key, not the API key", 403)

    def without_keys(self, headers: RawHeaders) -> RawHeaders:
        return [each for each in headers if not self._is_a_key(_offered(*each))]

    def _is_a_key(self, digest: bytes) -> bool:
        return bool(digest) and any(
            hmac.compare_digest(digest, k) for k in (self._api, self._control)
        )


def _offered(name: bytes, value: bytes) -> bytes:
    if name == b"authorization":
        scheme, _, value = value.partition(b" ")
        return sha256(value.strip()).digest() if scheme.lower() == b"bearer" else b""
    return sha256(value.strip()).digest() if name == b"x-api-key" else b""
