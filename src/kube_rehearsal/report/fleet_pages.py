"""The overview of a fleet, with a row for each cluster: as the first Allure page, and as summary.md."""

from pathlib import Path

from kube_rehearsal.report.allure_results import AllureTest, AllureWriter
from kube_rehearsal.report.allure_tests import OPENS_THE_REPORT, STATUSES, overview_page
from kube_rehearsal.report.fleet import FLEET_HEADINGS, FLEET_TITLE, FleetRecord
from kube_rehearsal.report.html_parts import COLOURS, GREY, badge, link, listed, render, table
from kube_rehearsal.report.markdown import QUESTION_LETTERS
from kube_rehearsal.report.markdown import listed as listed_in_markdown
from kube_rehearsal.report.markdown import table as table_in_markdown


def write_fleet_overview(folder: Path, fleet: FleetRecord) -> None:
    parts = [part for record in fleet.clusters.values() for part in record.parts]
    started = min(each.started for each in parts)
    rows = []
    for name, verdict, gate, *rest in map(fleet.cells, fleet.worst_first):
        badges = (badge(each, COLOURS.get(each, GREY)) for each in (verdict, gate))
        rows.append([link(name, overview_page(fleet.clusters[name], name)), *badges, *rest])
    lists = listed("Open questions", fleet.open_questions), listed("To look after", fleet.notes)
    test = AllureTest(
        key="fleet",
        name=FLEET_TITLE,
        status=STATUSES[fleet.outcome],
        group="Overview",
        message=fleet.headline,
        description=render(table(FLEET_HEADINGS, rows), lists),
        start=started,
        stop=max(each.ended for each in parts),
        labels={OPENS_THE_REPORT: "true"},
    )
    AllureWriter(folder, started).write(test)


def summarise_fleet(fleet: FleetRecord) -> str:
    rows = list(map(fleet.cells, fleet.worst_first))
    blocks = [
        f"## {FLEET_TITLE}: {fleet.outcome.upper()}",
        f"**{fleet.headline}**",
        *table_in_markdown(FLEET_HEADINGS, rows, most=len(rows)),
        *listed_in_markdown("Open questions", fleet.open_questions, letters=QUESTION_LETTERS),
        *listed_in_markdown("To look after", fleet.notes),
        "Each cluster's own page is `clusters/NAME/summary.md`. Causes are in `report.html`.",
    ]
    return "\n\n".join(blocks) + "\n"
