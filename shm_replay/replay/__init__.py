"""Schemas, the manager, buffers, writers, readers, windows, batches and weights."""
