"""A fleet's results: a folder for each cluster, and reports on all of them."""

import json
from pathlib import Path

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.report.fleet import FLEET_FORMAT, FleetRecord
from kube_rehearsal.report.fleet_pages import summarise_fleet, write_fleet_overview
from kube_rehearsal.report.junit import write_suites
from kube_rehearsal.report.record_file import read_record
from kube_rehearsal.runs.outputs import CLUSTERS, ResultsFolder, write_json
from kube_rehearsal.runs.settings_file import is_cluster_name


def folder_of(results: Path, cluster: str) -> Path:
    return results / CLUSTERS / cluster if cluster else results


def save_fleet(outputs: ResultsFolder, fleet: FleetRecord, *, again: bool = False) -> None:
    with outputs.replacing_reports() as new:
        for name, record in fleet.clusters.items():
            own = ResultsFolder(folder_of(outputs.folder, name))
            if not again:
                own.save_record(record)
            with own.writing() as new_of_cluster:
                new_of_cluster.write_reports(record, new.allure, name)
        write_fleet_overview(new.allure, fleet)
        suites = {f"{name}: {each.title}": each.result for name, each in fleet.clusters.items()}
        write_suites(new.junit, suites)
        new.summary.write_text(summarise_fleet(fleet), encoding="utf-8")
        write_json(new.fleet, fleet.as_json(CLUSTERS))


def read_fleet(results: ResultsFolder) -> FleetRecord:
    source = Source(str(results.fleet))
    try:
        stored = json.loads(results.fleet.read_bytes())
        if stored["format"] != FLEET_FORMAT:
            raise InputError(
                f"its format is {stored['format']!r}, and this release reads {FLEET_FORMAT}", source
            )
        refused = {each["name"]: each["bad_input"] for each in stored["clusters"]}
        notes = tuple(map(str, stored["notes"]))
        if not refused or not all(map(is_cluster_name, refused)):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise InputError("this is cut off, or is not the result of a fleet", source) from None
    records = {name: read_record(ResultsFolder(folder_of(results.folder, name)).history) for name in refused}
    return FleetRecord(records, tuple(name for name in refused if refused[name]), notes)
