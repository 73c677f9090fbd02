"""Removing rows, and now and then all of them, between the samplers' and learners' calls."""


class Editor:
    def __init__(self, run):
        self.run, self.rng = run, run.rng

    def edit(self):
        twin = self.rng.choice(self.run.twins)
        if self.rng.random() < 0.1:
            twin.buffer.clear()
            return twin.follow_clear()
        ids = [step.id for step in self.rng.sample(twin.stored, min(len(twin.stored), 2))]
        where = self.rng.choice([None, self.run.combination.where])
        return self._remove(twin, ids, where, self.run.combination.episodic and self.rng.random() < 0.5)

    def release_writers(self):
        """Rows that the takers' filter leaves would hold them for ever."""
        for twin in self.run.twins:
            if twin.settings.back_pressure and (where := self.run.combination.where):
                self._remove(
                    twin, [step.id for step in twin.stored if not twin.model.matches(step, where)], None, False
                )

    def _remove(self, twin, ids, where, episodes):
        removed = twin.buffer.remove(ids, where=where, episodes=episodes)
        assert removed == twin.model.remove(ids, where, episodes)
        twin.follow_removal()
