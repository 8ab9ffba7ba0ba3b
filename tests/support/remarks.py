"""Picks one sort out of the remarks of a cargo, a plan or a rule."""

from kube_rehearsal.model.result import Finding, OpenQuestion, RehearsalWarning


def _picker(sort):
    return lambda remarks: tuple(each for each in remarks if isinstance(each, sort))


findings_in, questions_in = _picker(Finding), _picker(OpenQuestion)
warnings_in, sentences_in = _picker(RehearsalWarning), _picker(str)
