"""Checkpoints: buffers and weights in one .npz file. docs/checkpoints.md describes the format."""
