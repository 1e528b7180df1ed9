"""S3, Google Cloud Storage and Azure Blob Storage, through obstore."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from kserve_v2.engine.storage.aws import s3_settings
from kserve_v2.engine.storage.remote import File, Listing

_TRITON_ENDPOINT = re.compile(r"(https?://)?([^/]+:[0-9]+)/(.*)", re.S)
_RETRIES = {"max_retries": 4, "retry_timeout": timedelta(minutes=3)}
# The default limit of 30 seconds covers a whole body, which a large model would pass.
_CLIENT = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=60), "allow_http": True}


def connect(scheme: str, rest: str) -> "Bucket":
    settings: dict[str, Any] = {}
    client: dict[str, Any] = dict(_CLIENT)
    if scheme == "s3":
        endpoint = ""
        if match := _TRITON_ENDPOINT.fullmatch(rest):
            endpoint, rest = (match[1] or "http://") + match[2], match[3]
        settings |= s3_settings(endpoint)
        if bundle := os.environ.get("AWS_CA_BUNDLE"):
            client["root_certificate"] = Path(bundle).read_bytes()
    elif scheme != "gs":
        account = os.environ.get("AZURE_STORAGE_ACCOUNT")
        if scheme == "as":
            account, _, rest = rest.partition("/")
        given = {"account_name": account, "account_key": os.environ.get("AZURE_STORAGE_KEY")}
        settings |= {key: value for key, value in given.items() if value}
    bucket, _, prefix = rest.partition("/")
    if not re.fullmatch(r"\w[\w.-]*", bucket):
        form = "ACCOUNT/CONTAINER" if scheme == "as" else "BUCKET"
        raise ValueError(f"it names no bucket; write {scheme}://{form}/PATH")
    if {".", ".."} & set(parts := prefix.split("/")):
        raise ValueError("a bucket has no . or .. folder; write the path in full")
    kind: Any = {"s3": S3Store, "gs": GCSStore}.get(scheme, AzureStore)
    store = kind(bucket, client_options=client, retry_config=_RETRIES, **settings)
    return Bucket(store, bucket, "/".join(filter(None, parts)))


class Bucket:
    def __init__(self, store: S3Store | GCSStore | AzureStore, bucket: str, prefix: str) -> None:
        self.name = prefix.rpartition("/")[2] or bucket
        self._store = store
        self._prefix = prefix

    def list(self) -> Listing:
        start = self._prefix + "/" if self._prefix else ""
        files = {
            entry["path"].removeprefix(start): _file(entry)
            for page in self._store.list(self._prefix or None)
            for entry in page
            if entry["path"].startswith(start)
        }
        if not files and self._prefix and (file := self._head(self._prefix)) and file.size:
            return self._one_file(file)
        parents = {str(parent) for path in files for parent in PurePosixPath(path).parents}
        folders = {path for path in files if path in parents or self._is_marker(files[path])}
        files = {path: file for path, file in files.items() if path not in folders}
        return Listing(files, frozenset(folders - parents))

    def read(self, file: File) -> Iterator[memoryview]:
        for chunk in self._store.get(file.key).stream(min_chunk_size=1 << 20):
            yield memoryview(chunk)

    def _one_file(self, file: File) -> Listing:
        files, path = {self.name: file}, PurePosixPath(self._prefix)
        if path.stem == "model" and (toml := self._head(str(path.with_name("model.toml")))):
            files["model.toml"] = toml
        return Listing(files, is_one_file=True)

    def _is_marker(self, file: File) -> bool:
        """obstore drops the slash that ends a folder's key, so no object has the key it gives."""
        is_version = file.key.rpartition("/")[2].isdigit()
        return not file.size and (is_version or not self._head(file.key))

    def _head(self, key: str) -> File | None:
        try:
            return _file(self._store.head(key))
        except FileNotFoundError:
            return None


def _file(entry: Any) -> File:
    return File(entry["size"], entry["e_tag"] or str(entry["last_modified"]), entry["path"])
