"""Draws a timeline as a static SVG picture."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.result import ClockSort
from kube_rehearsal.model.timeline import STAYS_DOWN, Mark, Moment, Row, Span, State, Timeline
from kube_rehearsal.model.wording import duration
from kube_rehearsal.report.markup import escape
from kube_rehearsal.report.timeline_axis import Axis
from kube_rehearsal.report.timeline_rows import FOLDED, sections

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
_TOOLTIP = re.compile("<title>[^<]*</title>")

_INK, _FAINT, _ALARM = "#1b2430", "#586474", "#b3261e"


@dataclass(frozen=True)
class _Look:
    fill: str
    ink: str
    meaning: str


# States differ in lightness or pattern as well as hue. Later ones are drawn on top.
_LOOKS = {
    State.UP: _Look("#d5e6f3", "#24445c", "up"),
    State.CORDONED: _Look("#3d7fb8", "#fff", "cordoned"),
    State.OFFLINE: _Look("url(#hatched)", _INK, "offline"),
    State.DEGRADED: _Look("#f5c242", "#3d2c00", "degraded"),
    State.UNKNOWN: _Look(_FAINT, "#fff", "unknown"),
    State.FAILING: _Look("#e2571e", "#fff", "failing"),
    State.DOWN: _Look(_ALARM, "#fff", "down"),
}
_BAD = (State.FAILING, State.DOWN)
_SKIPPED = 'fill="#6f4fc9" fill-opacity=".16"'
_CLOCKS = {
    ClockSort.MODELLED: "Modelled clock: durations are estimates",
    ClockSort.WALL: "Wall clock",
    ClockSort.MIXED: "Wall clock, but for the shaded waits",
}
# Drawn around the origin. Moments differ in shape.
_SYMBOLS = {
    Moment.EVICTED: f'<path d="M-4-4h8L0 3z" fill="{_INK}" stroke="#fff" stroke-width=".6"/>',
    Moment.REFUSED: f'<circle r="3.2" fill="#fff" stroke="{_INK}" stroke-width="1.5"/>',
    Moment.BLOCKED: (
        f'<circle r="7" fill="{_ALARM}" stroke="#fff"/><path d="M-4.5-1.4h9v2.8h-9z" fill="#fff"/>'
    ),
    Moment.DATA_LOST: (
        f'<path d="M0-9 9 0 0 9-9 0z" fill="{_INK}" stroke="#fff"/>'
        '<path d="m-2.6-2.6 5.2 5.2m0-5.2-5.2 5.2" stroke="#fff" stroke-width="1.6"/>'
    ),
}
_GRAVE = {Moment.BLOCKED: "blocked", Moment.DATA_LOST: "data lost"}
_HATCHING = (
    '<defs><pattern id="hatched" width="6" height="6" patternUnits="userSpaceOnUse" '
    'patternTransform="rotate(45)"><rect width="6" height="6" fill="#f1f2f4"/>'
    '<rect width="2" height="6" fill="#c6cbd2"/></pattern></defs>'
)


def draw_for_a_page(timeline: Timeline) -> str:
    """Short however large the cluster, and without tooltips, which a picture inside a page does not show."""
    return _TOOLTIP.sub("", draw_timeline(timeline, _MOST_TROUBLED_IN_A_PAGE))


def draw_timeline(timeline: Timeline, most_troubled: int | None = None) -> str:
    shown = sections(timeline.rows, most_troubled)
    rows = [row for members in shown.values() for row in members]
    axis = _axis(timeline, rows)
    parts = [*_header(timeline, axis), *_legend(rows, skips=bool(timeline.skipped), y=52)]
    y = 68
    for name, members in shown.items():
        parts += _section(name, members, timeline.skipped, axis, y)
        y += _HEADING_HEIGHT + len(members) * _ROW_HEIGHT + 8
    if not rows:
        parts.append(_text(_MARGIN, 56, "Nothing was recorded.", 12, _FAINT))
    height = y + 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" '
            'role="img" aria-label="Timeline of the rehearsal">',
            _HATCHING,
            f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _axis(timeline: Timeline, rows: Sequence[Row]) -> Axis:
    times = [timeline.duration, *(span.end for row in rows for span in row.spans)]
    times += [mark.at for row in rows for mark in row.marks]
    longest_name = max((_width(row.name, 12, row.affected) for row in rows), default=0)
    names = min(max(longest_name + 1, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])
    since, until = timeline.window or (0, max(*times, 0))
    return Axis(until, _MARGIN + names + 14, _WIDTH - _MARGIN - _SUMMARY_WIDTH - 16, since)


def _header(timeline: Timeline, axis: Axis) -> Iterator[str]:
    clock = _CLOCKS[timeline.clock]
    what = f"{axis.interval(*timeline.window)} of" if timeline.window else "Timeline of the rehearsal:"
    yield _text(_MARGIN, 28, f"{what} {duration(timeline.duration)}", 16, _INK, bold=True)
    yield _text(_WIDTH - _MARGIN, 28, f"{clock}. Times are {axis.unit} from the start.", 12, _FAINT, "end")


def _legend(rows: Sequence[Row], *, skips: bool, y: float) -> Iterator[str]:
    states = {span.state for row in rows for span in row.spans}
    moments = {mark.moment for row in rows for mark in row.marks}
    keys = [
        (f'<rect x="-9" y="-6" width="18" height="12" rx="2" fill="{look.fill}"/>', look.meaning)
        for state, look in _LOOKS.items()
        if state in states
    ]
    keys += [(symbol, moment.value) for moment, symbol in _SYMBOLS.items() if moment in moments]
    if skips:
        keys.append((f'<rect x="-9" y="-8" width="18" height="16" {_SKIPPED}/>', "modelled wait"))
    # With every key in it, the line only fits if they move closer.
    spacing = min(40, (_WIDTH - _MARGIN - sum(_width(each, 12) for _, each in keys)) / (len(keys) or 1))
    x = _MARGIN + 9.0
    for symbol, meaning in keys:
        yield f'<g transform="translate({x:.1f} {y - 4})">{symbol}</g>'
        yield _text(x + 14, y, meaning, 12, _INK)
        x += _width(meaning, 12) + spacing


def _section(
    name: str, rows: Sequence[Row], skips: Sequence[tuple[float, float]], axis: Axis, y: float
) -> Iterator[str]:
    top = y + _HEADING_HEIGHT
    yield f'<rect y="{y + 4}" width="{_WIDTH}" height="{_HEADING_HEIGHT - 4}" fill="#f1f3f5"/>'
    yield _text(_MARGIN, y + 19, name, 12, _INK, bold=True)
    for index, row in enumerate(rows):
        if row.affected:
            band = f'y="{top + index * _ROW_HEIGHT + 1}" height="{_ROW_HEIGHT - 1}"'
            yield f'<rect {band} width="{_WIDTH}" fill="#fdf0ee"/><rect {band} width="4" fill="{_ALARM}"/>'
    # Every section repeats the axis, so that it is near in a tall picture.
    for tick in axis.ticks():
        yield _text(axis.x(tick), y + 19, axis.time(tick), 11, _FAINT, "middle")
        yield f'<path d="M{axis.x(tick):.1f} {top}v{len(rows) * _ROW_HEIGHT}" stroke="#dde1e6"/>'
    for index, row in enumerate(rows):
        yield f'<g class="row" transform="translate(0 {top + index * _ROW_HEIGHT})">'
        yield from _row(row, axis)
        yield "</g>"
    for start, end in skips:
        # On top of the bars, since nothing was measured meanwhile, but not in the way of their tooltips.
        place = f'x="{axis.x(start):.1f}" y="{top}" width="{axis.x(end) - axis.x(start):.1f}"'
        size = f'height="{len(rows) * _ROW_HEIGHT}"'
        yield f'<rect class="skipped" {place} {size} {_SKIPPED} pointer-events="none"/>'


def _row(row: Row, axis: Axis) -> Iterator[str]:
    name = _shortened(row.name, axis.left - _MARGIN - 14, 12, row.affected)
    yield _with_tooltip(_text(_MARGIN, 21, name, 12, _INK, bold=row.affected), row.name)
    for state in _LOOKS:
        yield from (_span(row, span, axis) for span in _seen(row.spans, state, axis))
    marks = [mark for mark in row.marks if axis.shows(max(mark.at, 0), max(mark.at, 0))]
    for moment in _SYMBOLS:
        yield from _marks([mark for mark in marks if mark.moment is moment], axis)
    yield from _summary(row, axis)


def _seen(spans: Sequence[Span], state: State, axis: Axis) -> list[Span]:
    """Over hours, thousands of short spans fall on the same pixels. Those are drawn as one."""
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


def _span(row: Row, span: Span, axis: Axis) -> str:
    look = _LOOKS[span.state]
    left = axis.x(span.start)
    # With no time at all, "up" fills the row, and anything else is a sliver on it.
    right = axis.right if axis.seconds == 0 and span.state is State.UP else axis.x(span.end)
    down = span.state in _BAD
    width = max(right - left, _NARROWEST if down else 0 if span.state is State.UP else 2)
    grown = 2 if down else 0
    shape = (
        f'<rect class="{span.state}" x="{left:.1f}" y="{_BAR_TOP - grown}" width="{width:.1f}" '
        f'height="{_BAR_HEIGHT + 2 * grown}" fill="{look.fill}"/>'
    )
    length = duration(span.end - span.start) if span.end > span.start else "an instant"
    plain = "" if span.state is State.UP else look.meaning
    labels = [span.label or plain]
    if row.name.startswith(FOLDED):
        labels = [plain and f"some are {plain}"]
    elif span.label == _SEVERAL:
        labels = [plain and f"{plain} {_SEVERAL}"]
    elif down and row.summary == STAYS_DOWN and span is row.spans[-1]:
        # How long the rehearsal went on watching it would read as the length of the outage.
        labels, length = [STAYS_DOWN], "good"
    elif down:
        labels = [f"{look.meaning} {length}", length]
    label = next((each for each in labels if _width(each, 10, down) + 6 <= width), "")
    if label:
        shape += _text(left + width / 2, _BAR_TOP + 12, label, 10, look.ink, "middle", bold=down)
    detail = f" ({span.label})" if span.label else ""
    when = axis.interval(span.start, span.end)
    return _with_tooltip(shape, f"{row.name} {look.meaning}{detail} at {when}, for {length}")


def _marks(marks: Sequence[Mark], axis: Axis) -> Iterator[str]:
    """Marks of one kind. Those that would cover each other share a symbol."""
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
        symbol = f'<g transform="translate({axis.x(first.at):.1f} {y})">{_SYMBOLS[first.moment]}</g>'
        yield _with_tooltip(symbol, "\n".join(lines))


def _summary(row: Row, axis: Axis) -> Iterator[str]:
    x = _WIDTH - _MARGIN - _SUMMARY_WIDTH
    # Spelled out, as a picture inside a page shows no tooltips.
    when = "" if row.name.startswith(FOLDED) else _when(row, axis)
    if row.summary:
        summary = _first_words(row.summary, _SUMMARY_WIDTH + 10, 11, row.affected)
        ink = _ALARM if row.affected else _FAINT
        yield _with_tooltip(_text(x, 14 if when else 21, summary, 11, ink, bold=row.affected), row.summary)
    if when:
        yield _text(x, 26 if row.summary else 21, when, 10, _INK)


def _when(row: Row, axis: Axis) -> str:
    outages = [span for span in row.spans if span.state in _BAD]
    events = [(span.state.value, axis.interval(span.start, span.end)) for span in outages]
    events += [(_GRAVE[mark.moment], axis.time(mark.at)) for mark in row.marks if mark.moment in _GRAVE]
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


def _text(x: float, y: float, text: str, size: int, ink: str, anchor: str = "", bold: bool = False) -> str:
    extra = (f' text-anchor="{anchor}"' if anchor else "") + (' font-weight="bold"' if bold else "")
    return f'<text x="{x:.1f}" y="{y}" font-size="{size}" fill="{ink}"{extra}>{escape(text)}</text>'


def _with_tooltip(shape: str, tooltip: str) -> str:
    return f"<g><title>{escape(tooltip)}</title>{shape}</g>"


def _width(text: str, size: int, bold: bool = False) -> float:
    """An estimate for Helvetica, as a static picture cannot measure its text."""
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
    """Cut out the middle: generated names differ at their ends."""
    shown, kept = text, min(len(text) // 2, 60)
    while _width(shown, size, bold) > room and kept > 1:
        kept -= 1
        shown = f"{text[:kept].rstrip()}…{text[-kept:].lstrip()}"
    return shown
