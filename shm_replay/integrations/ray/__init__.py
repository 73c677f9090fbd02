"""Samplers on other machines. A config's `ray:` key is all of it that is public.

    RemoteWriter --> Outbox --(Ray)--> Gateway --> Inbox --> Writer
    RemoteWeights <-- Line  <--(Ray)-- Gateway <-- Weights

Only the line and the gateway import Ray.
"""

__all__: list[str] = []
