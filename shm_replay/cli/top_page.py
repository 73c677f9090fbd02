"""One of the monitor's reports as lines of text."""

import time

from shm_replay.debug.runs import Report
from shm_replay.terminal import Column, cut, flow, number, pretty_bytes, printable, table

_BOLD, _RED, _YELLOW, _PLAIN = "\x1b[1m", "\x1b[31m", "\x1b[33m", "\x1b[0m"
_TROUBLE = {"dead": _RED, "stalled": _RED, "stopped": _RED, "waiting": _YELLOW}
_STATES = {"closed": "has ended", "dead": "manager dead"}

_Line = tuple[str, str]  # its style and its text


def page(report: Report, *, width: int | None = None, height: int | None = None, styled: bool = False) -> list[str]:
    notes = [line for problem in report["problems"] for line in flow(problem.split(" "), width, " ")]
    above = [(_BOLD, cut(_title(report), width)), *((_RED, line) for line in notes)]
    above += _section(_buffers(report, width)) + _section(_consumers(report, width))
    above += _section(_priorities(report, width))
    metrics = flow([f"{name} {number(value)}" for name, value in report["metrics"].items()], width)
    below = _section(["metrics", *metrics] if metrics else [])
    room = None if height is None else max(height - len(above) - min(len(below), height // 4) - 2, 2)
    lines = above + _processes(report["processes"], width, room) + below
    if height is not None and len(lines) > height:
        lines[height - 1 :] = [("", cut(f"... {len(lines) - height + 1} more lines; --once prints all", width))]
    return [f"{style}{text}{_PLAIN}" if style and styled else text for style, text in lines]


def _section(lines: list[str]) -> list[_Line]:
    return [("", ""), (_BOLD, lines[0]), *(("", line) for line in lines[1:])] if len(lines) > 1 else []


def _title(report: Report) -> str:
    state: str = report["state"]
    parts = [report["name"], _STATES.get(state, state)]
    parts += [f"pid {report['pid']}"] * bool(report["pid"]) + [pretty_bytes(report["bytes"])] * bool(report["bytes"])
    parts += [time.strftime("%H:%M:%S", time.localtime(report["time"]))] * (state != "checkpoint")
    parts += [f"weights {each['name']} v{each['version']:,}" for each in report["weights"] if each["version"]]
    return printable(" | ".join(parts))


def _short(value: float | None) -> str:
    """At most five characters, so that columns stay where they are."""
    if value is None:
        return "-"
    for unit in ("", "k", "M", "G", "T"):
        if value < 999.5:
            return f"{value:.2f}" if 0 < value < 1 else f"{value:.3g}{unit}"
        value /= 1000
    return "huge"


def _buffers(report: Report, width: int | None) -> list[str]:
    # With no interval there are no rates, so the totals stand in for them.
    rates, totals = (0, 5) if report["interval"] else (9, 0)
    columns = [
        Column("buffer", is_text=True),
        Column("stored", 4),
        Column("fill", 1),
        Column("adds/s", rates),
        Column("samples/s", rates),
        Column("batches/s", rates + 6),
        Column("ratio", 1),
        Column("age", 2),
        Column("dropped", 3),
        Column("lock waits", 3),
        Column("added", totals),
        Column("sampled", totals),
        Column("memory", 7),
    ]
    rows = [
        [
            each["name"],
            _short(each["stored"]),
            f"{each['fill']:.0%}",
            *(_short(each[f"{rate}_per_second"]) for rate in ("adds", "samples", "batches")),
            _short(each["replay_ratio"]),
            _short(each["sampled_age"]),
            _short(each["counts"]["dropped"]),
            _short(each["counts"]["lock_waits"]),
            _short(each["counts"]["added"]),
            _short(each["counts"]["sampled"] + each["counts"]["taken"]),
            pretty_bytes(each["bytes"]),
        ]
        for each in report["buffers"]
    ]
    kept = [at for at, column in enumerate(columns) if report["interval"] or not column.heading.endswith("/s")]
    return table([columns[at] for at in kept], [[row[at] for at in kept] for row in rows], width)


def _consumers(report: Report, width: int | None) -> list[str]:
    rows = [
        [f"{buffer['name']} {name}", _short(backlog["waiting"]), _short(backlog["unacknowledged"])]
        for buffer in report["buffers"]
        for name, backlog in buffer["consumers"].items()
    ]
    return table([Column("consumer", is_text=True), Column("backlog"), Column("unacknowledged", 1)], rows, width)


def _priorities(report: Report, width: int | None) -> list[str]:
    columns = [Column("priorities", is_text=True), Column("min", 1), Column("10%", 2), Column("median")]
    columns += [Column("90%", 2), Column("max"), Column("rows read", 3)]
    rows = [
        [
            buffer["name"] + (f" {tree}" if len(buffer["priorities"]) > 1 else ""),
            *(f"{spread[level]:.3g}" for level in ("p0", "p10", "p50", "p90", "p100")),
            f"{spread['rows']:,}",
        ]
        for buffer in report["buffers"]
        for tree, spread in buffer["priorities"].items()
        if spread
    ]
    return table(columns, rows, width)


def _state(process: Report) -> str:
    if waiting := process["waiting"]:
        seconds = f" {waiting['seconds']:.0f} s" if (waiting["seconds"] or 0) >= 1 else ""
        return f"waiting{seconds} for {waiting['for']}"
    return f"stalled {process['idle_seconds']:.0f} s" if process["state"] == "stalled" else str(process["state"])


def _processes(processes: list[Report], width: int | None, room: int | None) -> list[_Line]:
    hidden = 0
    if room is not None and len(processes) > room:  # those in trouble must not be the ones to go
        order = {_RED: 0, _YELLOW: 1, "": 2}
        hidden = len(processes) - room + 1
        processes = sorted(processes, key=lambda each: order[_TROUBLE.get(each["state"], "")])[: room - 1]
    columns = [Column("process", is_text=True), Column("pid", 1), Column("adds/s", 2), Column("samples/s", 2)]
    columns += [Column("weight lag", 3), Column("state", is_text=True), Column("restarts", 4)]
    columns += [Column("buffers", 5, is_text=True), Column("last reported", 6, is_text=True)]
    rows = [
        [
            each["role"] + ("" if each["index"] is None else f" {each['index']}"),
            ":".join(str(part) for part in (each["host"], each["pid"]) if part is not None) or "-",
            _short(each["adds_per_second"]),
            _short(each["samples_per_second"]),
            _short(each["weight_lag"]),
            _state(each),
            _short(each["restarts"]),
            ", ".join(each["buffers"]),
            ", ".join(f"{name} {number(value)}" for name, value in each["metrics"].items()),
        ]
        for each in processes
    ]
    if not rows:
        return []
    heading, *lines = table(columns, rows, width)
    styled = [(_TROUBLE.get(each["state"], ""), line) for each, line in zip(processes, lines, strict=True)]
    return [("", ""), (_BOLD, heading), *styled] + [("", cut(f"... and {hidden} more", width))] * bool(hidden)
