"""Takes a results folder for one command: locks it, checks what is in it, and clears the last run.

Every folder that the command will write to is checked before any is changed. A file may be removed or
overwritten only if we wrote it and the user has not changed it. Any other file in the way is refused.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.files.output_folder import CHECKSUMS, LOCK_FILE, locked, unwritable
from kube_rehearsal.files.recognition import is_recognised, refuse_to_replace
from kube_rehearsal.fixes.output.folders import in_the_way_of_fixes
from kube_rehearsal.history.record_file import read_record
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.journal import forget_journals, journal_files
from kube_rehearsal.run.store.results_folder import CLUSTERS, SNAPSHOT, ResultsFolder

_COMMANDS = ("upgrade", "failure")


@dataclass(frozen=True)
class Extras:
    """Says which optional outputs a run will write, and which baseline it reads.

    The folder of results is checked for files of the user that would be in the way of those outputs.
    """

    # The command whose feature is saved.
    command: str | None = None
    snapshot: bool = False
    fixes: bool = False
    baseline: Path | None = None
    measured: bool = False

    @classmethod
    def of(cls, spec: RunSpec) -> "Extras":
        return cls(spec.command, spec.context is not None, spec.fix, spec.baseline)


@contextmanager
def claimed_for_a_run(
    folder: Path, extras: Mapping[Path, Extras] | None = None, *, with_clusters: bool = True
) -> Iterator[ResultsFolder]:
    """Locks the folder of results, clears the last run's files, and holds the lock while the block runs.

    Clearing first means that an old `safe` can never pass for a new one. The folders in `extras` are locked
    and cleared too, and with `with_clusters` so are those of an earlier fleet's clusters. It raises
    `InputError` if a file of the user is in the way, or a folder is locked already.
    """
    earlier = _folders_of_clusters(folder) if with_clusters else []
    planned = {**dict.fromkeys((folder, *earlier), Extras()), **(extras or {})}

    def in_the_way(results: ResultsFolder) -> list[Path]:
        return _in_the_way_of_a_run(results, planned[results.folder])

    folders = list(map(ResultsFolder, planned))
    with _locked_and_checked(folders, in_the_way):
        for each in folders:
            try:
                _clear(each)
            except OSError as error:
                raise unwritable(each.folder, error) from error
        yield folders[0]


def clear_last_run(folder: Path) -> None:
    """Removes the last run's verdict and reports.

    It does nothing if the folder cannot be locked, or if a file of the user is in the way.
    """
    with suppress(InputError), claimed_for_a_run(folder):
        pass


@contextmanager
def claimed_for_reports(folders: Sequence[ResultsFolder]) -> Iterator[None]:
    """Locks and checks the folders for making their reports again. It clears nothing."""

    def in_the_way(results: ResultsFolder) -> list[Path]:
        return [*results.not_ours([*_reports(results), results.trends]), *_foreign_allure_files(results)]

    with _locked_and_checked(folders, in_the_way):
        for each in folders:
            _add_to_checksums(each, _own_features(each))
        yield


@contextmanager
def _locked_and_checked(
    folders: Sequence[ResultsFolder], in_the_way: Callable[[ResultsFolder], list[Path]]
) -> Iterator[None]:
    def check() -> None:
        try:
            refuse_to_replace([file for each in folders for file in in_the_way(each)])
        except OSError as error:
            raise unwritable(Path(error.filename or folders[0].folder), error) from error

    known = [each for each in folders if (each.folder / LOCK_FILE).exists()]
    with ExitStack() as locks:
        for each in known:
            locks.enter_context(locked(each.folder))
        # A folder that is refused does not even get a lock file.
        check()
        if new := [each for each in folders if each not in known]:
            for each in new:
                locks.enter_context(locked(each.folder))
            check()
        yield


def _folders_of_clusters(folder: Path) -> list[Path]:
    listed = (each.parent for each in (folder / CLUSTERS).glob(f"*/{CHECKSUMS}"))
    return sorted({*listed, *(each.folder for each in ResultsFolder(folder).clusters())})


def _reports(results: ResultsFolder) -> list[Path]:
    return [results.report, results.junit, results.summary, results.timeline, results.fleet, results.result]


def _cleared_files(results: ResultsFolder) -> list[Path]:
    return [*_reports(results), results.history, results.shard]


def _in_the_way_of_a_run(results: ResultsFolder, extras: Extras) -> list[Path]:
    files = [*_cleared_files(results), results.previous, results.trends, *journal_files(results.folder)]
    files += [results.folder / SNAPSHOT] if extras.snapshot else []
    files += [results.measured] if extras.measured else []
    found = [each for each in results.not_ours(files) if not _is_restored_baseline(each, results, extras)]
    if extras.command and not _has_own_feature(results, extras.command):
        found.append(results.feature(extras.command))
    return [
        *found,
        *_foreign_allure_files(results),
        *(in_the_way_of_fixes(results.folder) if extras.fixes else ()),
    ]


def _is_restored_baseline(file: Path, results: ResultsFolder, extras: Extras) -> bool:
    """Tells whether the file is a result that --baseline names, and so may be moved or replaced.

    A nightly job may have restored it from another machine, so it need not match the checksums.
    """
    if extras.baseline is None or file not in (results.result, results.previous):
        return False
    named = (results.result, results.previous, *results.result.resolve().parents)
    return extras.baseline.resolve() in map(Path.resolve, named) and is_recognised(file)


def _foreign_allure_files(results: ResultsFolder) -> list[Path]:
    """Finds Allure tests of another tool, and Allure files of ours that the user has changed.

    Such tests would end up in our report. Another tool's other files do no harm.
    """
    if results.allure.exists() and not results.allure.is_dir():
        return [results.allure]
    checksums = results.checksums()
    files = results.allure_files()
    return results.not_ours(
        each for each in files if checksums.lists(each) or each.name.endswith("-result.json")
    )


def _own_features(results: ResultsFolder) -> list[Path]:
    return [results.feature(each) for each in _COMMANDS if _has_own_feature(results, each)]


def _has_own_feature(results: ResultsFolder, command: str) -> bool:
    """Tells whether the command's saved feature may be overwritten: it is absent, or as we wrote it.

    Its form alone does not tell, because a user may write one of the same form.
    """
    feature = results.feature(command)
    if results.checksums().lists(feature) or not feature.is_file() or feature.is_symlink():
        return not results.not_ours([feature])
    with suppress(InputError):
        if (record := read_record(results.history)).command == command:
            return feature.read_text(encoding="utf-8", errors="replace") == record.feature
    # The first release kept no checksums, and cleared the history whenever a run was refused.
    is_of_first_release = results.allure.is_dir() and not (results.folder / CHECKSUMS).exists()
    return is_of_first_release and is_recognised(feature)


def _clear(results: ResultsFolder) -> None:
    # The saved features stay. They go into the checksums, since the history that proves them ours is removed.
    kept = _own_features(results)
    results.keep_earlier_watch()
    is_baseline = results.last_result() == results.result
    for file in (*results.own_allure_files(), *_cleared_files(results)):
        if not (is_baseline and file == results.result):
            file.unlink(missing_ok=True)
    forget_journals(results.folder)
    _add_to_checksums(results, [*kept, results.previous])
    if is_baseline:
        results.checksums().move_in({results.previous: results.result})


def _add_to_checksums(results: ResultsFolder, files: Sequence[Path]) -> None:
    try:
        results.checksums().add(files)
    except OSError as error:
        raise unwritable(results.folder, error) from error
