"""Every generated task's `evaluation.py`. The official evaluator calls it, in the runtime."""

import json
from typing import Any

KINDS = ("added", "updated", "removed")
ANSWER = "assert answers match."
NOTHING_ELSE = "assert nothing else changed."


def requirement(change: dict[str, Any]) -> str:
    return f"assert the right {change['model']} was {change['kind']}, and no other changed."


def evaluate(
    test: Any, private_data: Any, models: Any, ground_truth_answer: Any, **others: Any
) -> None:
    with test(ANSWER):
        test.answer(json.loads(models.end.supervisor.Task.all()[0].answer), ground_truth_answer)
    with test(NOTHING_ELSE):
        allowed = {change.model for change in private_data.changes} | set(private_data.side_effects)
        test.case(models.changed_model_names() - allowed, "==", set())
    for change in private_data.changes:
        with test(requirement(change)):
            found = [
                (kind, {name: str(getattr(record, name)) for name in change.record})
                for kind, records in zip(KINDS, models.changed_records(change.model), strict=True)
                for record in records
            ]
            test.case(found == [(change.kind, dict(change.record))], "==", True)
