"""Google Cloud Storage: `gs://bucket/path`. Google's own library finds the credentials."""

import os
from typing import Any

import google.auth
from google.auth.exceptions import DefaultCredentialsError
from obstore.auth.google import GoogleCredentialProvider
from obstore.store import GCSStore

from kserve_v2.engine.storage.buckets import Bucket, is_on, store_options

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"
_OBSTORES_OWN = ("GOOGLE_SERVICE_ACCOUNT", "SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN")


def connect(scheme: str, rest: str) -> Bucket:
    return _GoogleBucket(rest, "gs://BUCKET")


class _GoogleBucket(Bucket):
    def _open(self) -> GCSStore:
        return GCSStore(self._bucket, **store_options("GOOGLE"), **_credentials())


def _credentials() -> dict[str, Any]:
    if is_on("GOOGLE_SKIP_SIGNATURE") or any(name.startswith(_OBSTORES_OWN) for name in os.environ):
        return {}
    try:
        found, _ = google.auth.default(scopes=[_SCOPE])
    except DefaultCredentialsError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise
        return {"skip_signature": True}  # As KServe does, for public buckets.
    return {"credential_provider": GoogleCredentialProvider(found)}
