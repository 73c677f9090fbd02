"""Checkpoints: buffers and weights in one .npz file. docs/guarantees.md describes the format."""
