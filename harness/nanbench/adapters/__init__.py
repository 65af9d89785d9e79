"""Glue between a training framework and a `Trial`. Part of the public API."""
