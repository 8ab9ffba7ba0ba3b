"""Draws a timeline as a static SVG picture.

Each row has a name, a bar for each state that it was in, a symbol for each event, and a summary. The picture
is built with ElementTree, which escapes all text. It has no script, so the width of text is estimated.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, tostring

from kube_rehearsal.model.result import ClockType
from kube_rehearsal.model.timeline import STAYS_DOWN, Mark, Moment, Row, Span, State, Timeline, without
from kube_rehearsal.model.wording import duration, printable
from kube_rehearsal.report.timeline.rows import FOLDED, sections

_WIDTH = 960
_MARGIN = 16
_NAME_WIDTHS = (110, 250)
_SUMMARY_WIDTH = 165
_HEADING_HEIGHT = 26
_ROW_HEIGHT = 30
_BAR_TOP, _BAR_HEIGHT = 9, 16
# An outage that took no time must still be seen.
_NARROWEST = 4
_MARK_WIDTH = 9
_MOST_TOOLTIP_LINES = 12
_MOST_SPANS = 100
_SEVERAL = "on and off"
_MOST_TROUBLED_IN_A_PAGE = 10
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400

_INK, _FAINT, _ALARM = "#1b2430", "#586474", "#b3261e"


def _svg(tag: str, *children: Element, **attributes: str | float) -> Element:
    """Make an element. The keyword `font_size` stands for `font-size`, and `class_` for `class`."""
    element = Element(tag)
    element.extend(children)
    for name, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(name.rstrip("_").replace("_", "-"), text)
    return element


@dataclass(frozen=True)
class Axis:
    """Maps the times from `since` to `seconds` onto the pixels from `left` to `right`."""

    seconds: float
    left: float
    right: float
    since: float = 0
    # When the time 0 was, in seconds since the epoch. If it is given, times of day are shown, in UTC.
    started: float | None = None

    def x(self, at: float) -> float:
        length = self.seconds - self.since
        share = min(max((at - self.since) / length, 0), 1) if length > 0 else 0
        return self.left + share * (self.right - self.left)

    def shows(self, start: float, end: float) -> bool:
        return start <= self.seconds and end >= self.since

    def ticks(self) -> range:
        least = (self.seconds - self.since) / (10 if self.unit == "m:ss" else 7)
        step = next((each for each in _TICK_SECONDS if each >= least), math.ceil(least / _DAY) * _DAY)
        offset = round(self.started or 0)
        return range(math.ceil((self.since + offset) / step) * step - offset, int(self.seconds) + 1, step)

    @property
    def unit(self) -> str:
        return "h:mm:ss" if round(self.seconds) >= 3600 or self.started is not None else "m:ss"

    def time(self, at: float) -> str:
        if self.started is not None:
            return f"{datetime.fromtimestamp(round(self.started) + round(max(at, 0)), UTC):%H:%M:%S}"
        minutes, seconds = divmod(round(max(at, 0)), 60)
        if self.unit == "m:ss":
            return f"{minutes}:{seconds:02}"
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def interval(self, start: float, end: float) -> str:
        return "\N{EN DASH}".join(dict.fromkeys([self.time(start), self.time(end)]))


@dataclass(frozen=True)
class _BarStyle:
    fill: str
    ink: str
    meaning: str


# States differ in lightness or pattern as well as hue. Later ones are drawn on top.
_BAR_STYLES = {
    State.UP: _BarStyle("#d5e6f3", "#24445c", "up"),
    State.CORDONED: _BarStyle("#3d7fb8", "#fff", "cordoned"),
    State.OFFLINE: _BarStyle("url(#hatched)", _INK, "offline"),
    State.DEGRADED: _BarStyle("#f5c242", "#3d2c00", "degraded"),
    State.UNKNOWN: _BarStyle(_FAINT, "#fff", "unknown"),
    State.FAILING: _BarStyle("#e2571e", "#fff", "failing"),
    State.DOWN: _BarStyle(_ALARM, "#fff", "down"),
}
_BAD = (State.FAILING, State.DOWN)
_SKIPPED = {"fill": "#6f4fc9", "fill_opacity": ".16"}
_UNSEEN = {"fill": _FAINT, "fill_opacity": ".45"}
_CLOCKS = {
    ClockType.MODELLED: "Modelled clock: durations are estimates",
    ClockType.WALL: "Wall clock",
    ClockType.MIXED: "Wall clock, but for the shaded waits",
}
# Each symbol has its own shape, and is drawn around the origin.
_SYMBOLS = {
    Moment.EVICTED: [_svg("path", d="M-4-4h8L0 3z", fill=_INK, stroke="#fff", stroke_width=".6")],
    Moment.REFUSED: [_svg("circle", r=3.2, fill="#fff", stroke=_INK, stroke_width=1.5)],
    Moment.BLOCKED: [
        _svg("circle", r=7, fill=_ALARM, stroke="#fff"),
        _svg("path", d="M-4.5-1.4h9v2.8h-9z", fill="#fff"),
    ],
    Moment.DATA_LOST: [
        _svg("path", d="M0-9 9 0 0 9-9 0z", fill=_INK, stroke="#fff"),
        _svg("path", d="m-2.6-2.6 5.2 5.2m0-5.2-5.2 5.2", stroke="#fff", stroke_width=1.6),
    ],
}
_SEVERE = {Moment.BLOCKED: "blocked", Moment.DATA_LOST: "data lost"}
_STRIPES = _svg("rect", width=6, height=6, fill="#f1f2f4"), _svg("rect", width=2, height=6, fill="#c6cbd2")
_TILTED = {"patternUnits": "userSpaceOnUse", "patternTransform": "rotate(45)"}
_HATCHING = _svg("defs", _svg("pattern", *_STRIPES, id="hatched", width=6, height=6, **_TILTED))


def draw_for_a_page(timeline: Timeline) -> str:
    """Return the timeline as SVG for an `<img>` in an HTML page.

    It is short however large the cluster is, and has no tooltips, since an `<img>` would not show them.
    """
    return draw_timeline(timeline, _MOST_TROUBLED_IN_A_PAGE, tooltips=False)


def draw_timeline(timeline: Timeline, most_troubled: int | None = None, *, tooltips: bool = True) -> str:
    shown = sections(timeline.rows, most_troubled)
    rows = [row for members in shown.values() for row in members]
    axis = _axis(timeline, rows)
    parts = [*_header(timeline, axis), *_legend(rows, timeline, axis, y=52)]
    y = 68
    for name, members in shown.items():
        parts += _section(name, members, timeline, axis, y)
        y += _HEADING_HEIGHT + len(members) * _ROW_HEIGHT + 8
    if not rows:
        parts.append(_text(_MARGIN, 56, "Nothing was recorded.", 12, _FAINT))
    height = y + 6
    picture = _svg(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        width=_WIDTH,
        height=height,
        viewBox=f"0 0 {_WIDTH} {height}",
        font_family="Helvetica, Arial, sans-serif",
        role="img",
        # files/recognition.py knows the picture by this last attribute.
        aria_label="Timeline of the rehearsal",
    )
    picture.extend([_HATCHING, _svg("rect", width=_WIDTH, height=height, fill="#fff"), *parts])
    for group in () if tooltips else picture.findall(".//g[title]"):
        del group[0]
    return printable(tostring(picture, encoding="unicode")) + "\n"


def _axis(timeline: Timeline, rows: Sequence[Row]) -> Axis:
    times = [timeline.duration, *(span.end for row in rows for span in row.spans)]
    times += [mark.at for row in rows for mark in row.marks]
    longest_name = max((_width(row.name, 12, row.affected) for row in rows), default=0)
    names = min(max(longest_name + 1, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])
    since, until = timeline.window or (0, max(*times, 0))
    return Axis(until, _MARGIN + names + 14, _WIDTH - _MARGIN - _SUMMARY_WIDTH - 16, since, timeline.started)


def _header(timeline: Timeline, axis: Axis) -> Iterator[Element]:
    if timeline.started is not None:
        day = f"{datetime.fromtimestamp(timeline.started + axis.since, UTC):%Y-%m-%d}"
        yield _text(_MARGIN, 28, f"{day}, {axis.interval(axis.since, axis.seconds)} UTC", 16, _INK, bold=True)
        watched = f"The cluster was watched for {duration(timeline.duration)} in all."
        yield _text(_WIDTH - _MARGIN, 28, watched, 12, _FAINT, "end")
        return
    clock = _CLOCKS[timeline.clock]
    what = f"{axis.interval(*timeline.window)} of" if timeline.window else "Timeline of the rehearsal:"
    yield _text(_MARGIN, 28, f"{what} {duration(timeline.duration)}", 16, _INK, bold=True)
    yield _text(_WIDTH - _MARGIN, 28, f"{clock}. Times are {axis.unit} from the start.", 12, _FAINT, "end")


def _legend(rows: Sequence[Row], timeline: Timeline, axis: Axis, *, y: float) -> Iterator[Element]:
    states = {span.state for row in rows for span in row.spans}
    moments = {mark.moment for row in rows for mark in row.marks}
    keys = [
        ([_svg("rect", x=-9, y=-6, width=18, height=12, rx=2, fill=bar.fill)], bar.meaning)
        for state, bar in _BAR_STYLES.items()
        if state in states
    ]
    keys += [(symbol, moment.value) for moment, symbol in _SYMBOLS.items() if moment in moments]
    if any(axis.shows(*each) for each in timeline.unseen):
        keys.append(([_svg("rect", x=-9, y=-8, width=18, height=16, **_UNSEEN)], "not seen"))
    if timeline.skipped:
        keys.append(([_svg("rect", x=-9, y=-8, width=18, height=16, **_SKIPPED)], "modelled wait"))
    # A legend with every key fits on one line only if the keys move closer.
    spacing = min(40, (_WIDTH - _MARGIN - sum(_width(each, 12) for _, each in keys)) / (len(keys) or 1))
    x = _MARGIN + 9.0
    for symbol, meaning in keys:
        yield _svg("g", *symbol, transform=f"translate({x:.1f} {y - 4})")
        yield _text(x + 14, y, meaning, 12, _INK)
        x += _width(meaning, 12) + spacing


def _section(name: str, rows: Sequence[Row], timeline: Timeline, axis: Axis, y: float) -> Iterator[Element]:
    top, height = y + _HEADING_HEIGHT, len(rows) * _ROW_HEIGHT
    yield _svg("rect", y=y + 4, width=_WIDTH, height=_HEADING_HEIGHT - 4, fill="#f1f3f5")
    yield _text(_MARGIN, y + 19, name, 12, _INK, bold=True)
    for index, row in enumerate(rows):
        if row.affected:
            band = {"y": top + index * _ROW_HEIGHT + 1, "height": _ROW_HEIGHT - 1}
            yield _svg("rect", **band, width=_WIDTH, fill="#fdf0ee")
            yield _svg("rect", **band, width=4, fill=_ALARM)
    # Every section repeats the axis, so that it is near in a tall picture.
    for tick in axis.ticks():
        yield _text(axis.x(tick), y + 19, axis.time(tick), 11, _FAINT, "middle")
        yield _svg("path", d=f"M{axis.x(tick):.1f} {top}v{height}", stroke="#dde1e6")
    # Requests go on while the cluster is not seen.
    unseen = [] if name == "Traffic" else [each for each in timeline.unseen if axis.shows(*each)]
    for start, end in unseen:
        width = max(axis.x(end) - axis.x(start), 2)
        shade = _svg("rect", class_="unseen", x=axis.x(start), y=top, width=width, height=height, **_UNSEEN)
        yield _with_tooltip(f"Not seen at {axis.interval(start, end)}", shade)
    for index, row in enumerate(rows):
        seen = replace(row, spans=without(row.spans, unseen))
        yield _svg(
            "g", *_row(seen, axis), class_="row", transform=f"translate(0 {top + index * _ROW_HEIGHT})"
        )
    for start, end in timeline.skipped:
        # The shading covers the bars, since nothing was measured meanwhile, but lets their tooltips through.
        box = {"x": axis.x(start), "y": top, "width": axis.x(end) - axis.x(start), "height": height}
        yield _svg("rect", class_="skipped", **box, **_SKIPPED, pointer_events="none")


def _row(row: Row, axis: Axis) -> Iterator[Element]:
    name = _shortened(row.name, axis.left - _MARGIN - 14, 12, row.affected)
    yield _with_tooltip(row.name, _text(_MARGIN, 21, name, 12, _INK, bold=row.affected))
    for state in _BAR_STYLES:
        yield from (_span(row, span, axis) for span in _visible_spans(row.spans, state, axis))
    marks = [mark for mark in row.marks if axis.shows(max(mark.at, 0), max(mark.at, 0))]
    for moment in _SYMBOLS:
        yield from _marks([mark for mark in marks if mark.moment is moment], axis)
    yield from _summary(row, axis)


def _visible_spans(spans: Sequence[Span], state: State, axis: Axis) -> list[Span]:
    """Return the spans of one state that lie within the axis.

    If there are very many, those less than a pixel apart are joined.
    """
    own = [span for span in spans if span.state is state and axis.shows(span.start, span.end)]
    if len(own) <= _MOST_SPANS:
        return own
    joined = own[:1]
    for span in own[1:]:
        if axis.x(span.start) - axis.x(joined[-1].end) < 1:
            joined[-1] = Span(joined[-1].start, span.end, state, _SEVERAL)
        else:
            joined.append(span)
    return joined


def _span(row: Row, span: Span, axis: Axis) -> Element:
    bar = _BAR_STYLES[span.state]
    left = axis.x(span.start)
    # If the whole rehearsal took no time, "up" fills the row, and any other state is a thin bar on top of it.
    right = axis.right if axis.seconds == 0 and span.state is State.UP else axis.x(span.end)
    down = span.state in _BAD
    width = max(right - left, _NARROWEST if down else 0 if span.state is State.UP else 2)
    top, height = (_BAR_TOP - 2, _BAR_HEIGHT + 4) if down else (_BAR_TOP, _BAR_HEIGHT)
    shapes = [_svg("rect", class_=span.state, x=left, y=top, width=width, height=height, fill=bar.fill)]
    length = duration(span.end - span.start) if span.end > span.start else "an instant"
    plain = "" if span.state is State.UP else bar.meaning
    labels = [span.label or plain]
    if row.name.startswith(FOLDED):
        labels = [plain and f"some are {plain}"]
    elif span.label == _SEVERAL:
        labels = [plain and f"{plain} {_SEVERAL}"]
    elif down and row.summary == STAYS_DOWN and span is row.spans[-1]:
        # The span ends only because the rehearsal did, so its length is not that of the outage.
        labels, length = [STAYS_DOWN], "good"
    elif down:
        labels = [f"{bar.meaning} {length}", length]
    label = next((each for each in labels if _width(each, 10, down) + 6 <= width), "")
    if label:
        shapes.append(_text(left + width / 2, _BAR_TOP + 12, label, 10, bar.ink, "middle", bold=down))
    detail = f" ({span.label})" if span.label else ""
    when = axis.interval(span.start, span.end)
    return _with_tooltip(f"{row.name} {bar.meaning}{detail} at {when}, for {length}", *shapes)


def _marks(marks: Sequence[Mark], axis: Axis) -> Iterator[Element]:
    """Draw marks of one kind. Those that would cover each other share a symbol."""
    piles: list[list[Mark]] = []
    for mark in sorted(marks, key=lambda mark: mark.at):
        if piles and axis.x(mark.at) - axis.x(piles[-1][0].at) < _MARK_WIDTH:
            piles[-1].append(mark)
        else:
            piles.append([mark])
    for pile in piles:
        first = pile[0]
        lines = [f"{axis.time(mark.at)} {mark.label}" for mark in pile[:_MOST_TOOLTIP_LINES]]
        if len(pile) > len(lines):
            lines.append(f"and {len(pile) - len(lines)} more")
        y = {Moment.EVICTED: _BAR_TOP - 3, Moment.REFUSED: _BAR_TOP - 2}.get(first.moment, _BAR_TOP + 8)
        symbol = _svg("g", *_SYMBOLS[first.moment], transform=f"translate({axis.x(first.at):.1f} {y})")
        yield _with_tooltip("\n".join(lines), symbol)


def _summary(row: Row, axis: Axis) -> Iterator[Element]:
    x = _WIDTH - _MARGIN - _SUMMARY_WIDTH
    # The times are written out, because a picture inside a page shows no tooltips.
    when = "" if row.name.startswith(FOLDED) else _when(row, axis)
    if row.summary:
        summary = _first_words(row.summary, _SUMMARY_WIDTH + 10, 11, row.affected)
        ink = _ALARM if row.affected else _FAINT
        yield _with_tooltip(row.summary, _text(x, 14 if when else 21, summary, 11, ink, bold=row.affected))
    if when:
        yield _text(x, 26 if row.summary else 21, when, 10, _INK)


def _when(row: Row, axis: Axis) -> str:
    outages = [span for span in row.spans if span.state in _BAD]
    events = [(span.state.value, axis.interval(span.start, span.end)) for span in outages]
    events += [(_SEVERE[mark.moment], axis.time(mark.at)) for mark in row.marks if mark.moment in _SEVERE]
    if not events:
        return ""
    if row.summary == STAYS_DOWN and len(events) == len(outages) == 1:
        return f"from {axis.time(outages[0].start)}"
    if row.summary and len({what for what, _ in events}) == 1:
        times = [f"at {events[0][1]}", *(when for _, when in events[1:])]
    else:
        times = [f"{what} {when}" for what, when in events]
    if _width(every := ", ".join(times), 10) <= _SUMMARY_WIDTH:
        return every
    if len(outages) > 1:
        longest = max(outages, key=lambda span: span.end - span.start)
        return f"longest of {len(outages)}: {axis.interval(longest.start, longest.end)}"
    return f"{times[0]} and {len(times) - 1} more"


def _text(
    x: float, y: float, text: str, size: int, ink: str, anchor: str = "", bold: bool = False
) -> Element:
    style = ({"text_anchor": anchor} if anchor else {}) | ({"font_weight": "bold"} if bold else {})
    element = _svg("text", x=x, y=y, font_size=size, fill=ink, **style)
    element.text = text
    return element


def _with_tooltip(tooltip: str, *shapes: Element) -> Element:
    title = Element("title")
    title.text = tooltip
    return _svg("g", title, *shapes)


def _width(text: str, size: int, bold: bool = False) -> float:
    """Estimate the width of text in Helvetica, in pixels."""
    ems = sum(
        0.3 if letter in " ,./:;-fijlrt" else 0.9 if letter in "mwMW" or not letter.isascii() else 0.58
        for letter in text
    )
    return ems * size * (1.16 if bold else 1)


def _first_words(text: str, room: float, size: int, bold: bool) -> str:
    shown, words = text, text.split()
    while _width(shown, size, bold) > room and len(words) > 1:
        words.pop()
        shown = f"{' '.join(words)} …"
    return _shortened(shown, room, size, bold)


def _shortened(text: str, room: float, size: int, bold: bool) -> str:
    """Shorten text to `room` pixels by cutting out its middle, as generated names differ at their ends."""
    shown, kept = text, min(len(text) // 2, 60)
    while _width(shown, size, bold) > room and kept > 1:
        kept -= 1
        shown = f"{text[:kept].rstrip()}…{text[-kept:].lstrip()}"
    return shown
