from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.samples import TIMELINE, spans

from kube_rehearsal.files.recognition import is_recognised
from kube_rehearsal.model.result import ClockType
from kube_rehearsal.model.timeline import Mark, Moment, Row, Span, State, Timeline
from kube_rehearsal.report.timeline.svg import draw_for_a_page, draw_timeline


def drawn(timeline):
    return ElementTree.fromstring(draw_timeline(timeline))


def rows(picture):
    return {row.findtext(".//{*}title"): row for row in picture.findall("{*}g[@class='row']")}


def texts(element, tag="text"):
    return [each.text for each in element.findall(f".//{{*}}{tag}")]


def test_an_outage_is_readable_without_tooltips_and_sits_on_the_axis():
    row = rows(drawn(TIMELINE))["shop/orders-mysql"]
    assert {"down 1 min 7 s", "at 4:15\N{EN DASH}5:22"} <= set(texts(row))
    before, down = (row.find(f".//*[@class='{state}']").attrib for state in ("up", "down"))
    assert float(down["x"]) == pytest.approx(float(before["x"]) + float(before["width"]), abs=0.2)
    assert float(down["width"]) / float(before["width"]) == pytest.approx(67 / 255, abs=0.01)


@pytest.mark.parametrize("end", [0, 600])
def test_an_outage_that_took_no_time_is_drawn_on_top(end):
    row = Row("Workloads", "a", spans((0, State.UP), (end / 2, State.DOWN), (end / 2, State.UP), end=end))
    top = drawn(Timeline(end, (row,))).findall(".//{*}rect[@class]")[-1]
    assert top.get("class") == "down"
    assert float(top.get("width")) >= 4


def test_sections_have_a_fixed_order_and_affected_workloads_come_first():
    names = list(rows(drawn(replace(TIMELINE, rows=TIMELINE.rows[7:] + TIMELINE.rows[:7]))))
    assert names[:7] == [row.name for row in TIMELINE.rows[:7]]
    assert names[7:] == ["shop/cache", "shop/gateway", "shop/orders-mysql", "shop/web", "kube-system/coredns"]


def test_marks_at_one_time_share_a_tooltip():
    assert "4:15 web-1 evicted\n4:15 orders-mysql-0 evicted" in texts(drawn(TIMELINE), "title")


def test_a_picture_for_a_page_has_the_same_text_and_no_tooltips():
    picture = ElementTree.fromstring(draw_for_a_page(TIMELINE))
    assert (texts(picture), texts(picture, "title")) == (texts(drawn(TIMELINE)), [])


def test_the_picture_is_recognised_as_ours(tmp_path):
    (path := tmp_path / "timeline.svg").write_text(draw_timeline(TIMELINE), encoding="utf-8")
    assert is_recognised(path)


def test_the_legend_explains_only_what_is_drawn():
    assert {"cordoned", "eviction refused", "data lost"} <= set(texts(drawn(TIMELINE)))
    assert "cordoned" not in texts(drawn(replace(TIMELINE, rows=TIMELINE.rows[:1])))


@pytest.mark.parametrize(
    ("clock", "words"),
    [("modelled", "Modelled clock: "), ("wall", "Wall clock. "), ("mixed", "Wall clock, but for the shaded")],
)
def test_the_clock_is_named(clock, words):
    assert words in draw_timeline(replace(TIMELINE, clock=ClockType(clock)))


def test_hundreds_of_rows_are_folded_but_never_those_in_trouble():
    def many(name, number, state, **rest):
        return [Row("Workloads", f"{name}-{n}", (Span(0, 9, state),), **rest) for n in range(number)]

    everything = many("idle", 300, State.UP) + many("dip", 200, State.DEGRADED) + many("down", 2, State.DOWN)
    shown = rows(drawn(Timeline(9, (*everything, *many("hit", 40, State.UP, affected=True)))))
    assert list(shown) == [*(f"hit-{n}" for n in range(40)), "down-0", "down-1", "… 200 more", "… 300 more"]
    assert "untouched" in texts(shown["… 300 more"])


def test_a_long_name_keeps_both_ends():
    name = f"payments/{'x' * 240}-7"
    shown = texts(rows(drawn(Timeline(1, (Row("Nodes", name, ()),))))[name])[0]
    assert shown.startswith("payments/")
    assert shown.endswith("-7")
    assert len(shown) < 45


def test_of_many_outages_the_longest_is_spelled_out():
    outages = tuple(Span(at, at + (50 if at == 300 else 5), State.DOWN) for at in range(0, 900, 100))
    assert "longest of 9: 5:00\N{EN DASH}5:50" in texts(
        drawn(Timeline(900, (Row("Workloads", "a", outages),)))
    )


words = st.text() | st.just('</text><script>"&\x1b\ud800')
times = st.floats(0, 1e7)
any_span = st.builds(
    lambda at, length, *rest: Span(at, at + length, *rest), times, times, st.sampled_from(State), words
)
any_mark = st.builds(Mark, times, st.sampled_from(Moment), words)
any_row = st.builds(Row, words, words, st.lists(any_span, max_size=3), st.lists(any_mark, max_size=3), words)


@settings(max_examples=60)
@given(times, st.lists(any_row, max_size=3))
def test_any_timeline_is_well_formed_static_and_inside_the_picture(end, some_rows):
    picture = drawn(Timeline(end, tuple(some_rows)))
    assert not picture.findall(".//{*}script")
    for rect in picture.findall(".//{*}rect[@class]"):
        assert 0 <= float(rect.get("x")) + float(rect.get("width")) <= float(picture.get("width"))


def test_an_outage_that_does_not_end_is_given_no_length():
    row = Row("Workloads", "a", spans((0, State.UP), (60, State.DOWN), end=90), summary="stays down")
    assert texts(rows(drawn(Timeline(90, (row,))))["a"]) == ["a", "stays down", "stays down", "from 1:00"]


def test_a_window_shows_only_what_is_inside_it():
    picture = drawn(replace(TIMELINE, window=(300, 340)))
    db = rows(picture)["shop/orders-mysql"]
    down, up = (db.find(f".//*[@class='{state}']") for state in ("down", "up"))
    assert float(down.get("width")) / float(up.get("width")) == pytest.approx(22 / 18, abs=0.01)
    assert ("5:00" in texts(picture), "4:00" in texts(picture)) == (True, False)
    assert not [each for each in texts(db, "title") if "evicted" in each]


def test_thousands_of_short_spans_are_drawn_as_few():
    turns = [(at, (State.UP, State.DEGRADED)[at % 2]) for at in range(5000)]
    picture = drawn(Timeline(5000, (Row("Workloads", "a", spans(*turns, end=5000)),)))
    assert [each.get("class") for each in picture.findall(".//{*}rect[@class]")] == ["up", "degraded"]
