import json

from kube_rehearsal.report.allure.html_report import Trends


def add(path, started):
    """Returns the earlier runs that Allure was shown. In its place, this appends a run."""
    trends, copy = Trends(path, started), path.with_name("copy")
    trends.copy_earlier_runs(copy)
    shown = times(copy)
    test = {"message": "m" * 5000, "trace": "t" * 5000}
    with copy.open("a") as file:
        print(json.dumps({"uuid": "u", "timestamp": 10**13, "testResults": {"a": test}}), file=file)
    trends.save_new_run(copy)
    return shown


def times(path):
    return [json.loads(line)["timestamp"] for line in path.read_text().splitlines()]


def test_the_file_is_bounded(tmp_path):
    for started in range(50):
        add(path := tmp_path / "trends", started)
    assert times(path) == list(range(30, 50))
    assert path.stat().st_size < 10_000


def test_an_old_run_that_is_reported_again_keeps_its_place_and_sees_no_later_one(tmp_path):
    for started in (1, 2, 3):
        add(path := tmp_path / "trends", started)
    assert (add(path, 2), times(path)) == ([1], [1, 2, 3])


def test_damaged_lines_cost_only_themselves(tmp_path):
    add(path := tmp_path / "trends", 1)
    path.write_bytes(path.read_bytes() + b'[]\n{"timestamp": 2}\n\xff\xfe\n{"uuid": "u", "time')
    assert (add(path, 3), times(path)) == ([1], [1, 3])
