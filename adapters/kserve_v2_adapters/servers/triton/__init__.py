"""Triton's repositories, backends and flags."""
