"""A custom handler's request. The server has already undone any compression."""

from starlette.requests import Request

__all__ = ["Request"]
