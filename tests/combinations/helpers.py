"""The batch helpers, each applied to a batch and to the arrays that the model expects of it."""

import importlib
import pickle

import numpy as np

import shm_replay as sr
from shm_replay import recipes
from tests.combinations.layouts import MOVE_FIELDS, MOVES, assert_arrays, has_time_axis
from tests.combinations.sources import arrays_for


class Handled:
    """A batch on its way from a source to the learner's loss. `rows` has one for each of its ids."""

    def __init__(self, run, batch, rows, window):
        self.run, self.batch, self.rows, self.window = run, batch, rows, window
        self.arrays = arrays_for(batch, rows, window)
        self.move = MOVE_FIELDS.get(run.combination.layout)

    def apply(self, helpers, earlier, as_tensors):
        """earlier: another batch of the source, with its rows. The order is one in which a learner could use them."""
        steps = {
            "rows": lambda: self.join_rows(*earlier),
            "sequence_priority": self.sequence_priority,
            "joint_dataset": self.joint_dataset,
            "copy": self.copy_with_returns,
            "one_hot": self.one_hot,
            "scale_frames": self.scale_frames,
            "features": lambda: self.side_by_side("features"),
            "list": lambda: self.side_by_side("list"),
            "to_tensors": lambda: setattr(
                self, "batch", importlib.import_module("shm_replay.integrations.torch").to_tensors(self.batch)
            ),
            "pickle": lambda: setattr(self, "batch", pickle.loads(pickle.dumps(self.batch))),
        }
        for name, step in steps.items():
            if name in helpers or (name == "to_tensors" and as_tensors):
                step()
                assert np.ravel(self.batch.ids).tolist() == [row.step.id for row in self.rows]
                assert_arrays(self.batch, self.arrays)

    def join_rows(self, batch, rows):
        self.batch, self.rows = recipes.combine([batch, self.batch]), rows + self.rows
        self.arrays = arrays_for(self.batch, self.rows, self.window)

    def side_by_side(self, by):
        self.batch = recipes.combine([self.batch] * 2, by=by)
        places = np.arange(len(self.rows)).reshape(self.batch.size, -1)
        self.rows = [self.rows[place] for place in np.tile(places, 2).flat]
        for name, array in self.arrays.items():
            if by == "list":
                self.arrays[name] = np.stack([array] * 2)
            else:
                is_scalar = self.move and array.ndim == 1 + has_time_axis(name, self.window)
                self.arrays[name] = np.concatenate([array[..., None] if is_scalar else array] * 2, axis=-1)

    def one_hot(self):
        if self.move:
            self.batch = recipes.one_hot(self.batch, MOVES, field=self.move, into="move_hot")
            hot = self.arrays[self.move][..., None] == np.arange(MOVES)
            if has_time_axis(self.move, self.window) and (mask := self.arrays.get("mask")) is not None:
                hot[mask == 0] = False
            if (present := self.arrays.get("red/present")) is not None:
                hot[present == 0] = False
            self.arrays["move_hot"] = hot

    def scale_frames(self):
        if self.move:
            self.batch = recipes.scale_frames(self.batch, field=self.move)
            for name in self.arrays.keys() & {self.move, f"neighbours/{self.move}"}:
                self.arrays[name] = np.float32(self.arrays[name]) / np.float32(255)

    def _real(self, name):
        """Each row's values, without padding."""
        if not has_time_axis(name, self.window):
            return [[row.values[name]] for row in self.rows]
        return [np.compress(row.values["mask"], row.values[name], axis=0).tolist() for row in self.rows]

    def sequence_priority(self):
        if has_time_axis("reward", self.window) and "mask" in self.arrays:
            got = recipes.sequence_priority(self.batch["reward"], self.batch["mask"], time_major=self.window.time_major)
            errors = map(np.abs, self._real("reward"))
            np.testing.assert_allclose(got, [0.9 * each.max() + 0.1 * each.mean() for each in errors], rtol=1e-5)

    def joint_dataset(self):
        if self.move:
            dataset = recipes.joint_dataset({"a": self.batch, "b": self.batch}, field="reward")
            assert dataset["obs"].tolist() == [value for each in self._real("reward") for value in each] * 2

    def copy_with_returns(self):
        if isinstance(self.window, sr.Episodes):
            reader, writer = self.run.imitated
            returns = reader.read(recipes.copy_with_returns(self.batch, writer, gamma=0.5))["returns"]
            later = [each[start:] for each in self._real("reward") for start in range(len(each))]
            assert returns.tolist() == [sum(reward / 2**k for k, reward in enumerate(each)) for each in later]
