"""What S3, Google Cloud Storage and Azure Blob Storage share. obstore reads all three."""

import os
import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from kserve_v2.engine.storage.remote import File, Listing, Progress
from kserve_v2.protocol.errors import quoted

# With obstore's first pause of 0.1 s, all ten tries are over before a server has restarted.
_RETRIES = {"backoff": {"init_backoff": timedelta(seconds=1)}}
# The default limit of 30 seconds covers a whole body, which a large model would pass.
_CLIENT = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=60), "allow_http": True}
_CLIENT_VARIABLES = """
    allow_http allow_invalid_certificates connect_timeout http1_only http2_only
    http2_keep_alive_interval http2_keep_alive_timeout http2_keep_alive_while_idle
    pool_idle_timeout pool_max_idle_per_host proxy_ca_certificate proxy_excludes proxy_url
    randomize_addresses read_timeout timeout user_agent
""".split()  # noqa: SIM905


def is_on(variable: str) -> bool:
    """The words for yes that obstore takes."""
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")


def store_options(prefix: str, **client: Any) -> dict[str, Any]:
    """Once it is given any client option, obstore no longer reads the variables for the others."""
    given = {key: os.environ.get(f"{prefix}_{key.upper()}") for key in _CLIENT_VARIABLES}
    client = _CLIENT | {key: value for key, value in given.items() if value} | client
    return {"client_options": client, "retry_config": _RETRIES}


class Bucket:
    """`place` is `BUCKET/PATH`, and `form` shows how a URL starts."""

    def __init__(self, place: str, form: str) -> None:
        self._bucket, _, prefix = place.partition("/")
        if not re.fullmatch(r"\w[\w.-]*", self._bucket):
            raise ValueError(f"it names no bucket; write {form}/PATH")
        if {".", ".."} & set(parts := prefix.split("/")):
            raise ValueError("a bucket has no . or .. folder; write the path in full")
        self._prefix = "/".join(filter(None, parts))
        self.name = self._prefix.rpartition("/")[2] or self._bucket

    def list(self) -> Listing:
        start = self._prefix + "/" if self._prefix else ""
        files: dict[str, File] = {}
        for found in self._objects():
            # Tools that join a folder's slash to a name's leave two, which a path reads as one.
            path = "/".join(filter(None, found.key.removeprefix(start).split("/")))
            if not (path and found.key.startswith(start)):
                continue
            if path in files and (found.size or files[path].size):
                keys = f"{quoted(files[path].key)} and {quoted(found.key)}"
                raise ValueError(f"the keys {keys} name the same file; delete one")
            files[path] = found
        if not files and self._prefix and (file := self._head(self._prefix)) and file.size:
            return self._one_file(file)
        parents = {str(parent) for path in files for parent in PurePosixPath(path).parents}
        folders = {path for path in files if path in parents or self._is_marker(files[path])}
        files = {path: file for path, file in files.items() if path not in folders}
        return Listing(files, frozenset(folders - parents))

    def fetch(self, file: File, target: Path, progress: Progress) -> None:
        with target.open("xb") as output:
            for chunk in self._chunks(file):
                output.write(chunk)
                progress(output.tell())
                if output.tell() > file.size:
                    return

    def _open(self) -> Any:
        """The obstore store. Finding credentials may block, so it waits for the first listing."""
        raise NotImplementedError

    @cached_property
    def _store(self) -> Any:
        return self._open()

    def _objects(self) -> Iterable[File]:
        try:
            return [_file(each) for page in self._store.list(self._prefix or None) for each in page]
        except Exception as error:
            if key := re.search(r'Path "(.*?)" contained empty path segment', str(error)):
                raise DoubleSlash(f"the key {quoted(key[1])} holds //; rename it") from None
            raise

    def _chunks(self, file: File) -> Iterable[Any]:
        return map(memoryview, self._store.get(file.key).stream(min_chunk_size=1 << 20))

    def _one_file(self, file: File) -> Listing:
        files, path = {self.name: file}, PurePosixPath(self._prefix)
        if path.stem == "model" and (toml := self._head(str(path.with_name("model.toml")))):
            files["model.toml"] = toml
        return Listing(files, is_one_file=True)

    def _is_marker(self, file: File) -> bool:
        """obstore drops the slash that ends a folder's key, so no object has the key it gives."""
        name = file.key.rpartition("/")[2]
        if file.size or not name or name.isdigit():  # A number is a version.
            return not file.size
        return "//" not in file.key and not self._head(file.key)

    def _head(self, key: str) -> File | None:
        try:
            return _file(self._store.head(key))
        except FileNotFoundError:
            return None


class DoubleSlash(ValueError):
    """obstore can neither list nor read a key that holds one."""


def _file(entry: Any) -> File:
    return File(entry["size"], entry["e_tag"] or str(entry["last_modified"]), entry["path"])
