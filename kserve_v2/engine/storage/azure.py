"""Azure Blob Storage: `az://container/path` or `as://account/container/path`."""

import os
from typing import Any

from obstore.store import AzureStore

from kserve_v2.engine.storage.buckets import Bucket, store_options


def connect(scheme: str, rest: str) -> Bucket:
    if scheme == "az":
        return _Container(rest, "az://BUCKET", os.environ.get("AZURE_STORAGE_ACCOUNT"))
    account, _, place = rest.partition("/")
    return _Container(place, "as://ACCOUNT/CONTAINER", account)


class _Container(Bucket):
    def __init__(self, place: str, form: str, account: str | None) -> None:
        super().__init__(place, form)
        self._account = account

    def _open(self) -> AzureStore:
        given = {"account_name": self._account, "account_key": os.environ.get("AZURE_STORAGE_KEY")}
        settings: dict[str, Any] = {key: value for key, value in given.items() if value}
        return AzureStore(self._bucket, **store_options("AZURE"), **settings)
