"""A module's state_dict, published by a learner and pulled by samplers."""

import reprlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from shm_replay.errors import InvalidInput
from shm_replay.integrations.torch._tensors import to_tensors
from shm_replay.replay.weights import Snapshot, Weights, published_fields

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class ModuleWeights:
    """Ties a module, on any device, to a set of weights. `version` is the last one published or loaded, or 0.

    A learner's module, or any part of it, may be compiled or data-parallel while the samplers' are not.

    weights: from `Manager.create_weights` or `attach_weights`.
    module: whose `state_dict` is published or loaded. Weights that do not fit it are refused, and leave it unchanged.
    """

    def __init__(self, weights: Weights, module: nn.Module) -> None:
        if not (hasattr(weights, "latest") and isinstance(module, nn.Module)):
            raise InvalidInput(
                "ModuleWeights takes a set of weights, such as context.weights[name], and then a torch.nn.Module, "
                f"but got {type(weights).__name__} and {type(module).__name__}."
            )
        while isinstance(inner := getattr(module, "_orig_mod", module), _PARALLEL):
            module = inner.module
        self._weights, self._module = weights, module
        self.version = 0

    def publish(self, *, timeout: float | None = None) -> int:
        """Publish the module's parameters and buffers, and return the version.

        timeout: as for `Weights.publish`.
        """
        state = self._module.state_dict()
        keys = self._keys_like(state, published_fields(self._weights) or {})
        self.version = self._weights.publish({name: state[key] for name, key in keys.items()}, timeout=timeout)
        return self.version

    def _keys_like(self, state: dict[str, Any], published: Mapping[str, Any]) -> dict[str, str]:
        """Weights that version 0.1.0 saved still have the "module." of each data-parallel part in their names."""
        keys = _keys(state)
        if keys.keys() == published.keys():
            return keys
        parts = self._module.named_modules(remove_duplicate=False)
        wrappers = [name.replace("_orig_mod.", "") for name, part in parts if isinstance(part, _PARALLEL)]
        for wrapper in reversed(wrappers):  # the innermost first
            inner = f"{wrapper.removesuffix('._orig_mod')}.module."
            keys = {
                inner.removesuffix("module.") + name.removeprefix(inner) if name.startswith(inner) else name: key
                for name, key in keys.items()
            }
        return keys

    def pull(self) -> bool:
        """Load the newest version into the module, and return whether there was a newer one. Never waits."""
        snapshot = self._weights.latest(newer_than=self.version)
        if snapshot is not None:
            self._load(snapshot)
        return snapshot is not None

    def wait(self, *, timeout: float | None = None) -> None:
        """As `pull`, but waits until there is a newer version.

        timeout: seconds until Timeout.
        """
        self._load(self._weights.wait(newer_than=self.version, timeout=timeout))

    def _load(self, snapshot: Snapshot) -> None:
        state = self._module.state_dict()
        keys, tensors = self._keys_like(state, snapshot), to_tensors(snapshot)
        # load_state_dict would load what fits before it raised, and leave a mixture of two versions.
        ours = {name: tuple(state[key].shape) for name, key in keys.items() if not nn.parameter.is_lazy(state[key])}
        theirs = {name: tuple(getattr(tensor, "shape", ())) for name, tensor in tensors.items()}
        if odd := sorted(keys.keys() ^ theirs.keys()) or [name for name in ours if ours[name] != theirs[name]]:
            here, there = (f"shape {shapes[odd[0]]}" if odd[0] in shapes else "nothing" for shapes in (ours, theirs))
            raise InvalidInput(
                f'the weights {self._weights.address} do not fit this module: for "{odd[0]}" they have {there} and '
                f"it has {here} ({len(odd)} differ in all). Build the same network on both sides."
            )
        state.update({key: tensors[name] for name, key in keys.items()})
        self._module.load_state_dict(state)
        self.version = snapshot.version


def _keys(state: dict[str, Any]) -> dict[str, str]:
    """The state's keys, by the names they are published under. Empty tensors hold nothing to publish."""
    for key, value in state.items():
        if not isinstance(value, Tensor):
            raise InvalidInput(
                f'weights are tensors, but the module\'s state "{key}" is {reprlib.repr(value)}. '
                "Keep it in a tensor, with register_buffer."
            )
    return {
        key.replace("_orig_mod.", ""): key  # torch.compile's prefix
        for key, value in state.items()
        if nn.parameter.is_lazy(value) or value.numel()
    }
