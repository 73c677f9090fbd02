"""Sampler groups on Ray. The launcher's `cluster` starts a `driver`, which starts the gateway and each `sampler`."""
