"""All that Python asks of Linux about a run: its `backing`, its `names`, and the `liveness` of its processes."""
