"""Publishing and following the weights of some policies only."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from shm_replay.errors import InvalidInput, Timeout
from shm_replay.recipes.agents import policy_list, unknown
from shm_replay.replay import options
from shm_replay.replay.schema.fields import MAX_ARRAYS, Schema, fields_like
from shm_replay.replay.waiting import Waiter
from shm_replay.replay.weights import Snapshot, Weights, published_fields
from shm_replay.replay.write.form import Form, row_of


class PolicyWeights:
    """Several policies' weights, of which only those in `policies` (by default all) are published or read.

    weights: `Weights` by policy.
    """

    def __init__(self, weights: Mapping[str, Weights], *, policies: Iterable[str] | None = None) -> None:
        if not (isinstance(weights, Mapping) and weights and all(isinstance(w, Weights) for w in weights.values())):
            raise InvalidInput(
                f"PolicyWeights takes a mapping of policies' names to Weights, but got {reprlib.repr(weights)}. "
                "Pass context.weights, or what Manager.create_weights returned, by policy."
            )
        self._weights = dict(weights)
        self._seen = dict.fromkeys(policy_list(policies, "policies", weights), 0)
        self._forms: dict[str, Form] = {}

    def publish(self, arrays: Mapping[str, Mapping[str, Any]], *, timeout: float | None = None) -> dict[str, int]:
        """Publish the listed policies' arrays, and return their versions. If one is refused, none is published.

        arrays: {policy: arrays}.
        timeout: as for `Weights.publish`.
        """
        if not (isinstance(arrays, Mapping) and all(isinstance(each, Mapping) for each in arrays.values())):
            raise InvalidInput(f"publish() takes {{policy: {{name: array}}}}, but got {reprlib.repr(arrays)}.")
        for policy in arrays:
            if policy not in self._weights:
                raise unknown("policy", policy, self._weights)
        listed = {policy: self._prepared(policy, each) for policy, each in arrays.items() if policy in self._seen}
        return {policy: self._weights[policy].publish(each, timeout=timeout) for policy, each in listed.items()}

    def _prepared(self, policy: str, arrays: Mapping[str, Any]) -> Mapping[str, Any]:
        weights = self._weights[policy]
        if policy not in self._forms and (fields := published_fields(weights)):
            self._forms[policy] = Form(Schema(fields, most=MAX_ARRAYS))
        form = self._forms.get(policy) or Form(Schema(fields_like(arrays), most=MAX_ARRAYS))
        prepared = form.prepare(arrays, f"the weights {weights.address}", "publish", ())
        # Types that were only guessed must not narrow a value: a first version elsewhere may have wider ones.
        return row_of(prepared) if policy in self._forms else arrays

    def latest(self) -> dict[str, Snapshot]:
        """The listed policies' versions that are newer than those last returned. Never waits."""
        found = {policy: self._weights[policy].latest(newer_than=seen) for policy, seen in self._seen.items()}
        newer = {policy: snapshot for policy, snapshot in found.items() if snapshot is not None}
        self._seen.update({policy: snapshot.version for policy, snapshot in newer.items()})
        return newer

    def wait(self, *, timeout: float | None = None) -> dict[str, Snapshot]:
        """The newest version of every listed policy, waiting until each has one.

        timeout: seconds until Timeout.
        """
        clock = Waiter("PolicyWeights.wait()", options.seconds(timeout), lambda: None)
        snapshots = {}
        for policy in self._seen:
            try:
                snapshots[policy] = self._weights[policy].wait(timeout=clock.remaining())
            except Timeout:
                raise Timeout(f'PolicyWeights.wait() waited {timeout:g} s for a first version of "{policy}".') from None
        self._seen.update({policy: snapshot.version for policy, snapshot in snapshots.items()})
        return snapshots
