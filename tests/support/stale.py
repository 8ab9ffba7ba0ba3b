"""Files as an earlier run would have left them."""

from kube_rehearsal.run.store.results_folder import ResultsFolder


def left_by_a_run(file, text):
    with ResultsFolder(file.parent).writing() as new:
        (new.folder / file.name).write_text(text)
    return file
