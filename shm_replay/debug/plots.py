"""Pictures of a buffer. matplotlib is imported on demand, and draws without a display."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from shm_replay.debug.scanning import batches, masses, step_pipeline
from shm_replay.debug.searching import episode_ids
from shm_replay.debug.statistics import finished_episodes, row_sums
from shm_replay.errors import InvalidInput, NotFound, choices
from shm_replay.extras import importing
from shm_replay.replay.batch import leaves_by_name
from shm_replay.replay.read.listing import read_in_pieces
from shm_replay.replay.schema.fields import Leaf
from shm_replay.replay.schema.values import Array
from shm_replay.replay.store import Store
from shm_replay.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_POINTS = 200_000
_BINS = 40
_MOST_FRAMES = 24
_MOST_CURVES = 8
_BLUE, _ORANGE = "#3274a1", "#e1812c"


def _plain(text: str) -> str:
    """A user's name, such that matplotlib reads no formula in it."""
    return printable(text).replace("$", r"\$")


def _figure(title: str, width: float, height: float) -> "Figure":
    with importing("plot"):
        from matplotlib.figure import Figure
    figure = Figure(figsize=(width, height), dpi=100, layout="constrained")
    figure.suptitle(_plain(title), fontweight="bold")
    return figure


def _label(axes: "Axes", title: str, x: str = "", y: str = "") -> None:
    axes.set_title(_plain(title), loc="left", fontsize=11)
    axes.set(xlabel=_plain(x), ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)


def _nothing(axes: "Axes", why: str) -> None:
    axes.text(0.5, 0.5, why, ha="center", va="center", color="gray", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[], xlabel="", ylabel="")


def _leaf(store: Store, name: str) -> Leaf:
    leaves = {leaf.name: leaf for leaf in store.spec.schema.columns}
    if name not in leaves:
        raise InvalidInput(f'{store.address} has no field "{name}". {choices(name, leaves, "fields")}')
    if leaves[name].field.varies:
        raise InvalidInput(
            f'"{name}" of {store.address} has values of any length, which are not plotted. Name another.'
        )
    return leaves[name]


def _drawable(values: Array) -> Array:
    """Without what an axis cannot span."""
    return np.where(np.abs(values) < 1e300, values, np.nan)


def _histogram(axes: "Axes", values: Array, weights: Array, *, log: bool) -> None:
    shown = np.isfinite(_drawable(values)) & ((values > 0) | (not log))
    if not shown.all():
        note = f"{weights[~shown].sum():,.0f} {'at zero' if log else 'not finite'}"
        axes.set_title(note, loc="right", fontsize=9, color="firebrick")
    if not shown.any():
        return _nothing(axes, "nothing to show")
    scaled = np.log10(values[shown]) if log else values[shown]
    margin = 0 if np.ptp(scaled) > 1e-6 * np.abs(scaled).max() else max(0.5, 1e-3 * np.abs(scaled).max())
    counts, edges = np.histogram(scaled, _BINS, (scaled.min() - margin, scaled.max() + margin), weights=weights[shown])
    axes.stairs(counts, 10**edges if log else edges, fill=True, color=_BLUE)
    axes.set(xscale="log" if log else "linear", yscale="log", ylim=(0.5, 2 * max(counts.max(), 5)))


def _gather(store: Store, reward: str | None, tree: int) -> dict[str, Array]:
    """A bounded number of rows, each with the count of rows that it stands for.

    Each piece's extremes and non-finite rewards are kept, as they are what one looks for.
    """
    settings = list(store.spec.trees.values())[tree] if store.spec.trees else None
    share, rng = min(_MOST_POINTS / max(store.ring.steps(), 1), 1), np.random.default_rng(0)
    parts: list[Array] = [np.empty((6, 0))]
    for batch in batches(store, [reward] if reward else (), tree):
        rewards = row_sums(leaves_by_name(batch)[reward]) if reward else np.zeros(batch.size)
        priorities = batch.info["priority"]
        rows = (rng.random(batch.size) < share) / share
        rows[[priorities.argmax(), priorities.argmin(), rewards.argmax(), rewards.argmin()]] = 1
        table = np.stack([rows, batch.ids, priorities, masses(batch, settings), batch.info["hits"], rewards])
        parts.append(table[:, rows > 0])
    return dict(zip(("rows", "id", "priority", "mass", "hits", "reward"), np.concatenate(parts, axis=1), strict=True))


def _ages(axes: "Axes", points: dict[str, Array]) -> None:
    _label(axes, "Ages", "steps stored since", "share of draws, %")
    order = np.argsort(-points["id"])
    rows = points["rows"][order]
    ages, bins = np.cumsum(rows) - rows, min(_BINS, len(rows))
    for name, label, color in (("mass", "of the next draws", _BLUE), ("hits", "of the draws so far", _ORANGE)):
        counts, edges = np.histogram(ages, bins, (0, rows.sum()), weights=rows * points[name][order])
        if counts.any():
            axes.stairs(
                100 * counts / counts.sum(),
                edges,
                label=label,
                color=color,
                fill=name == "mass",
                linewidth=2 * (name == "hits"),
            )
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if axes.get_legend_handles_labels()[0]:
        axes.set_ylim(0, 1.3 * axes.get_ylim()[1])
        axes.legend(frameon=False, ncols=2, loc="upper center", fontsize=9)


def _returns(axes: "Axes", store: Store, reward: str | None) -> None:
    _label(axes, "Episode returns" if reward else "Episode lengths", "finished episodes, oldest first")
    if not store.spec.episodic:
        return _nothing(axes, "the buffer is not episodic")
    values, stride, seen = np.empty(0), 1, 0
    for finished in finished_episodes(store, reward):
        found = (finished.returns if reward else finished.lengths)[np.argsort(finished.ids)]
        values, seen = np.append(values, found[-seen % stride :: stride]), seen + len(found)
        while len(values) > _MOST_POINTS // 10:
            values, stride = values[::2], 2 * stride
    places, is_finite = stride * np.arange(len(values)), np.isfinite(_drawable(values))
    places, values = places[is_finite], values[is_finite]
    if not len(values):
        return _nothing(axes, "no finished episode is stored")
    axes.plot(places, values, ".", color=_BLUE, markersize=3, alpha=0.5 if len(values) > 50 else 1)
    if (width := len(values) // 20) > 1:
        mean = np.convolve(values, np.ones(width) / width, "valid")
        axes.plot(places[width // 2 :][: len(mean)], mean, color=_ORANGE, label=f"mean of {width:,}")
        axes.legend(frameon=False, fontsize=9)


def overview(store: Store, field: str | None, tree: int) -> "Figure":
    """Priorities, ages, rewards and episode returns. `field` is the reward."""
    has_reward = any(leaf.name == "reward" and not leaf.field.varies for leaf in store.spec.schema.columns)
    reward = _leaf(store, field or "reward").name if field or has_reward else None
    figure = _figure(f"{store.address}: {store.ring.steps():,} steps", 10, 6)
    priorities, ages, rewards, returns = figure.subplots(2, 2).flat
    points = _gather(store, reward, tree)
    _label(priorities, "Priorities", "priority", "rows")
    _label(rewards, "Rewards", reward or "", "rows")
    _returns(returns, store, reward)
    if not len(points["id"]):
        _label(ages, "Ages")
        for axes in (priorities, ages, rewards):
            _nothing(axes, "no step is stored")
        return figure
    _ages(ages, points)
    if store.spec.trees:
        _histogram(priorities, points["priority"], points["rows"], log=True)
    else:
        _nothing(priorities, "draws are uniform")
    if reward:
        _histogram(rewards, points["reward"], points["rows"], log=False)
    else:
        _nothing(rewards, 'no field is called "reward": name one with --field')
    return figure


def _is_image(leaf: Leaf) -> bool:
    shape = leaf.field.shape
    return len(shape) in (2, 3) and sorted(shape)[-2] > 4 and leaf.field.dtype.kind != "c"


def _picture(frame: Array) -> Array:
    """Grey or RGB. The shortest axis of three holds the channels; of a stack, the last frame is shown."""
    if frame.ndim == 3:
        frame = np.moveaxis(frame, 2 - int(np.argmin(frame.shape[::-1])), 2)
        frame = frame if frame.shape[2] == 3 else frame[..., -1]
    step = math.ceil(max(frame.shape[:2]) / 256)
    return _drawable(frame[::step, ::step].astype(np.float64))


def _frames(store: Store, ids: Array, leaf: Leaf, title: str) -> "Figure":
    chosen = ids[np.unique(np.linspace(0, len(ids) - 1, _MOST_FRAMES).round().astype(int))]
    shown = [
        (step, _picture(frame))
        for batch in read_in_pieces(step_pipeline(store, leaf.name), chosen)
        for step, frame in zip(batch.info["step"], leaves_by_name(batch)[leaf.name], strict=True)
    ]
    if not shown:
        raise NotFound(f"{title} were evicted while they were read. Choose a newer episode.")
    columns = min(len(shown), 6)
    rows = math.ceil(len(shown) / columns)
    figure = _figure(title, 10, 1.85 * rows + 0.4)
    finite = np.concatenate([picture[np.isfinite(picture)] for _, picture in shown])
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)  # one scale, so that frames compare
    for place, (step, picture) in enumerate(shown):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.imshow(np.nan_to_num((picture - low) / (high - low or 1)), cmap="gray", vmin=0, vmax=1)
        axes.set_title(f"step {step:,}", fontsize=9)
        axes.set_axis_off()
    return figure


def _curves(store: Store, ids: Array, leaves: list[Leaf], title: str) -> "Figure":
    figure = _figure(title, 10, 1.7 * len(leaves) + 0.8)
    panels: Any = figure.subplots(len(leaves), sharex=True, squeeze=False)[:, 0]
    ids = ids[:: math.ceil(len(ids) / 10_000)]
    for axes, leaf in zip(panels, leaves, strict=True):
        parts = [
            np.column_stack(
                [batch.info["step"], leaves_by_name(batch)[leaf.name].real.reshape(batch.size, -1)[:, :_MOST_CURVES]]
            )
            for batch in read_in_pieces(step_pipeline(store, leaf.name), ids)
        ]
        size = math.prod(leaf.field.shape)
        _label(axes, leaf.name + (f" (the first {_MOST_CURVES} of {size:,})" if size > _MOST_CURVES else ""))
        if parts:
            table = _drawable(np.concatenate(parts).astype(np.float64))
            lines = axes.plot(table[:, 0], table[:, 1:], ".-" if len(table) < 100 else "-")
            if size > 1:
                axes.legend(
                    lines,
                    map(str, range(size)),
                    frameon=False,
                    fontsize=8,
                    loc="center left",
                    bbox_to_anchor=(1, 0.5),
                    ncols=1 + (size > 4),
                )
    panels[-1].set_xlabel("step")
    return figure


def episode(store: Store, id: int, field: str | None) -> "Figure":
    """The frames of `field` or of the first image; without one, the fields as curves."""
    ids = episode_ids(store, id)
    fixed = [leaf for leaf in store.spec.schema.columns if not leaf.field.varies]
    leaves = [_leaf(store, field)] if field else fixed[:-2] or fixed
    first = step_pipeline(store, ()).read(ids[-1:]).info["episode"]
    title = f"{store.address}: {len(ids):,} steps of episode {first[0] if len(first) else id}"
    if image := next(filter(_is_image, leaves), None):
        return _frames(store, ids, image, title)
    return _curves(store, ids, leaves[:_MOST_CURVES], title)
