"""Buffers in folders: keeping one, and taking up what the last run left. docs/disk.md describes the format."""
