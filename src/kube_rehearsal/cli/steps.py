"""`rehearse steps`."""

from importlib import import_module
from itertools import groupby

from kube_rehearsal.report.terminal import plain_console


def list_steps() -> None:
    console = plain_console()
    phrases = import_module("kube_rehearsal.steps").PHRASES
    for meaning, examples in groupby(phrases, key=lambda phrase: phrase.meaning):
        for phrase in examples:
            console.print(f"{phrase.keyword} {phrase.example}", style="bold", soft_wrap=True)
        console.print(f"    {meaning}\n", soft_wrap=True)
