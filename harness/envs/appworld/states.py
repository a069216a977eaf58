"""Checkpoints: changes to the apps' databases, an answer, or calls that must have been made."""

import ast
import re
from bisect import bisect
from collections.abc import Mapping, Sequence

from harness.core.types import Answer, Checkpoint, Effect, Turn
from harness.envs.appworld.dataflow import Statement, backward_slice
from harness.envs.appworld.protocol import COMPLETE, fact
from harness.envs.appworld.snapshot import ApiCall, Snapshot
from harness.envs.appworld.syntax import api_calls, statements
from harness.envs.base import SUB_FINISH, StateModel

ANSWER, CALL = "answer", "call "
_APPS = {
    **{app: app for app in ("amazon", "gmail", "splitwise", "spotify", "todoist", "venmo")},
    "file_system": "file[ _]?system",
    "phone": "phone(?! number)",
    "simple_note": "simple[ _]?notes?",
}
_APP_OF_ROW = re.compile(r"(?:new )?(\w+)\.")


class AppWorldStates(StateModel):
    def change(self, start: Snapshot, end: Snapshot, description: str) -> Checkpoint:
        """Notices that one app sends through another count only if that one is named too."""
        effects = [e for app in self._compared(end, description) for e in end.changes[app]]
        return tuple(sorted(effects + ([Effect(ANSWER, end.answer.parts)] if end.answer else [])))

    def satisfies(self, checkpoint: Checkpoint, start: Snapshot, end: Snapshot) -> bool:
        rows: dict[str, list[Effect]] = {}
        for effect in checkpoint:
            if found := _APP_OF_ROW.match(effect.subject):
                rows.setdefault(found[1], []).append(effect)
            elif effect.subject == ANSWER:
                if not end.answer or end.answer.parts != effect.facts:
                    return False
            elif not any(_is_made(effect, call) for call in end.calls):
                return False
        return all(sorted(end.changes.get(app, ())) == wanted for app, wanted in rows.items())

    def answer(self, state: Snapshot) -> Answer | None:
        return state.answer

    def lookup(self, before: Snapshot, after: Snapshot) -> Checkpoint:
        calls = [call for call in after.calls[len(before.calls) :] if not call.wrote]
        reads = [call for call in calls if call.app != "api_docs" and call.api != COMPLETE]
        return tuple(Effect(CALL + call.api, call.arguments) for call in reads[-1:])

    def action_type(self, action: str) -> str:
        return " ".join(sorted({api for tree in statements(action) for api, _ in api_calls(tree)}))

    def mentions(self, text: str) -> frozenset[str]:
        return frozenset(app for app, name in _APPS.items() if re.search(rf"(?i)\b{name}\b", text))

    def contributing(self, start: Snapshot, turns: Sequence[Turn], description: str) -> set[int]:
        end = turns[-1].state
        apps = self._compared(end, description) | ({"supervisor"} if end.answer else set())
        reached = backward_slice(turns, lambda _, call: call.wrote and call.app in apps)
        return {statement.turn for statement in reached}

    def action_types(self, turns: Sequence[Turn], contributing: set[int]) -> frozenset[str]:
        """Only the APIs in the slice, so that padding a useful turn with calls earns nothing."""
        calls = (call for statement in _slice(turns, contributing) for call in statement.calls)
        return frozenset(call.api for call in calls if call.app in _APPS)

    def composition(self, turns: Sequence[Turn], contributing: set[int]) -> Mapping[str, float]:
        ends = [
            n for n, turn in enumerate(turns) if turn.call and turn.call.tool == SUB_FINISH.name
        ]
        links = {(n.turn, s.turn) for s in _slice(turns, contributing) for n in s.needs}
        apis = self.action_types(turns, contributing)
        return {
            "distinct_apis": len({call.api for turn in turns[-1:] for call in turn.state.calls}),
            "multi_app": len({api.partition(".")[0] for api in apis}) > 1,
            "links_across_subtasks": sum(bisect(ends, a) != bisect(ends, b) for a, b in links),
        }

    def read_task(self, text: str) -> tuple[str, Checkpoint | None]:
        """Without acting, a proposer cannot know rows, so it names the calls."""
        description, _, condition = text.partition("Ends with:")
        effects = []
        for statement in statements(condition):
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(app), api), [], keywords)) if (
                    app in _APPS and all(isinstance(k.value, ast.Constant) for k in keywords)
                ):
                    facts = sorted(fact(str(k.arg), ast.literal_eval(k.value)) for k in keywords)
                    effects.append(Effect(f"{CALL}{app}.{api}", tuple(facts)))
                case _:
                    return description.strip(), None
        return description.strip(), tuple(sorted(effects)) or None

    def _compared(self, end: Snapshot, description: str) -> set[str]:
        """The changed apps that the task names or, if it names none, that were written to."""
        written = {call.app for call in end.calls if call.wrote}
        return end.changes.keys() & (self.mentions(description) or written)


def _is_made(effect: Effect, call: ApiCall) -> bool:
    return effect.subject == CALL + call.api and set(effect.facts) <= set(call.arguments)


def _slice(turns: Sequence[Turn], contributing: set[int]) -> set[Statement]:
    return backward_slice(turns, lambda turn, call: call.wrote and turn in contributing)
