"""Samplers on other machines. A config's `ray:` key is all of it that is public.

    RemoteWriter --> Outbox --(Ray)--> Gateway --> Inbox --> Writer
    RemoteWeights <-- GatewayClient <--(Ray)-- Gateway <-- Weights

Only the gateway and its client import Ray.
"""

__all__: list[str] = []
