"""S3, with the settings of the AWS tools and of KServe. Amazon's own library reads the former."""

import os
import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.session import Session
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.exceptions import GenericError
from obstore.store import S3Store

from kserve_v2.engine.storage.buckets import Bucket, DoubleSlash, is_on, store_options
from kserve_v2.engine.storage.remote import File

_TRITON_ENDPOINT = re.compile(r"(https?://)?([^/]+:[0-9]+)/(.*)", re.S)
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT")
_GLOBAL_ENDPOINT = "https://s3.amazonaws.com"  # KServe's default, whatever the region
_WRONG_REGION = re.compile("redirect without LOCATION|AuthorizationHeaderMalformed", re.I)
# botocore's keys are good for ten more minutes at least, so obstore must not keep them longer.
_KEY_LIFE = timedelta(minutes=9)


def connect(scheme: str, rest: str) -> Bucket:
    if match := _TRITON_ENDPOINT.fullmatch(rest):
        return _S3Bucket(match[3], (match[1] or "http://") + match[2])
    return _S3Bucket(rest, _first_set(*_ENDPOINTS))


class _S3Bucket(Bucket):
    """botocore does the two things that obstore cannot: find a region, and read a key with //."""

    def __init__(self, place: str, endpoint: str) -> None:
        super().__init__(place, "s3://BUCKET")
        self._session = session = Session()
        profile = session.get_scoped_config()
        if metadata := os.environ.get("AWS_METADATA_ENDPOINT"):
            session.set_config_variable("ec2_metadata_service_endpoint", metadata)
        endpoint = (endpoint or profile.get("endpoint_url", "")).rstrip("/")
        if endpoint and "://" not in endpoint:
            endpoint = f"{'http' if _is_off('S3_USE_HTTPS') else 'https'}://{endpoint}"
        self._endpoint = endpoint
        self._region = (
            _first_set("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
        )
        session.set_config_variable("region", self._region)  # A role's sign-in needs one too.
        self._is_anonymous = is_on("awsAnonymousCredential") or is_on("AWS_SKIP_SIGNATURE")
        self._trusts_all = _is_off("S3_VERIFY_SSL") or is_on("AWS_ALLOW_INVALID_CERTIFICATES")
        self._is_virtual = is_on("S3_USER_VIRTUAL_BUCKET")

    def _open(self) -> S3Store:
        client: dict[str, Any] = {"allow_invalid_certificates": self._trusts_all}
        if not self._trusts_all and (bundle := self._session.get_config_variable("ca_bundle")):
            client["root_certificate"] = Path(bundle).read_bytes()
        settings = store_options("AWS", **client) | self._credentials()
        settings["region"] = region = self._region
        if endpoint := self._endpoint:
            if endpoint == _GLOBAL_ENDPOINT:
                endpoint = f"https://s3.{region}.amazonaws.com"
            if self._is_virtual:
                endpoint = endpoint.replace("://", f"://{self._bucket}.", 1)
            settings |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
        if self._is_virtual:
            settings["virtual_hosted_style_request"] = True
        return S3Store(self._bucket, **settings)

    def _credentials(self) -> dict[str, Any]:
        if self._is_anonymous:
            return {"skip_signature": True}
        # botocore would send a web identity to AWS_ENDPOINT_URL, which is meant for S3 alone.
        if _first_set("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"):
            return {}
        if not (found := self._session.get_credentials()):
            raise ValueError(
                "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE, or for a public bucket awsAnonymousCredential=true"
            )
        found.get_frozen_credentials()  # obstore would wrap the error of a failed sign-in.
        return {"credential_provider": Boto3CredentialProvider(self._session, ttl=_KEY_LIFE)}

    def _objects(self, may_move: bool = True) -> Iterable[File]:
        try:
            return super()._objects()
        except DoubleSlash:
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix and self._prefix + "/"
            )
            entries = (each for page in pages for each in page.get("Contents", ()))
            return [File(each["Size"], each["ETag"], each["Key"]) for each in entries]
        except GenericError as error:
            if not _WRONG_REGION.search(str(error)):
                raise
            if not may_move or not (region := self._true_region()):
                raise ValueError(
                    "the bucket is in another region; set AWS_REGION, and any endpoint, to its own"
                ) from None
            self._region = region
            del self._store
            return self._objects(may_move=False)

    def _chunks(self, file: File) -> Iterable[Any]:
        if "//" not in file.key:
            return super()._chunks(file)
        body = self._client.get_object(Bucket=self._bucket, Key=file.key)["Body"]
        return iter(lambda: body.read(1 << 20), b"")

    def _true_region(self) -> str | None:
        try:
            reply = self._client.head_bucket(Bucket=self._bucket)
        except ClientError as error:  # A refusal names the region too.
            reply = error.response
        region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return region

    @cached_property
    def _client(self) -> Any:
        config = Config(
            signature_version=UNSIGNED if self._is_anonymous else None,
            s3={"addressing_style": "virtual" if self._is_virtual else "auto"},
        )
        return self._session.create_client(
            "s3",
            self._region,
            endpoint_url=None if self._endpoint in ("", _GLOBAL_ENDPOINT) else self._endpoint,
            verify=False if self._trusts_all else None,
            config=config,
        )


def _first_set(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


def _is_off(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("0", "false")
