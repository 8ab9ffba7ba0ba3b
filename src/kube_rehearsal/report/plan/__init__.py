"""Words the plan that someone signs: summary.md and report.html both show it.

`answers` gives the five answers that stand at the top, `origin` says what was rehearsed and when, and
`sections` gives the rest. All of it is plain text, which each report escapes and lays out in its own way.
Read content.py first. A watched upgrade has no plan, and real_upgrade.py words its account in the same form.
"""

from kube_rehearsal.report.plan.blocks import Block, Items, Section, Table, Topic
from kube_rehearsal.report.plan.content import answers, origin, sections

__all__ = ["Block", "Items", "Section", "Table", "Topic", "answers", "origin", "sections"]
