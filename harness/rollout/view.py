"""What the agent is shown: a protocol's templates, filled in from an episode."""

from collections.abc import Iterator, Sequence

from harness.core.types import Brief, Call, Episode, Scene, Turn
from harness.envs.base import Environment, Session
from harness.rollout.formats import ActionFormat, spelt
from harness.rollout.protocol import Protocol, WrittenExample
from harness.rollout.reader import without_thinking
from harness.rollout.tool_calls import Tools

type Messages = list[tuple[str, str]]
"""The role and the text of each."""

_NO_TASK = "none is given, so choose your own."


class View:
    def __init__(self, env: Environment, form: ActionFormat, protocol: Protocol) -> None:
        self._action, self._form = env.action, form
        self._agent, self._prompts = protocol.agent, protocol.prompts
        self.roles = protocol.prompts.roles(env.prompts)
        self.observer = "tool" if form.uses_template_tools else "user"
        """The role that observations come in."""

    async def begin(
        self, brief: Brief, session: Session, tools: Tools, turns: int, solved: Sequence[Episode]
    ) -> Episode:
        """`solved` are the examples to show, unless the protocol has written ones."""
        roles, prompts = self.roles, self._prompts
        posed = [] if brief.goal is None else [roles.goal.format(goal=brief.goal)]
        separator = "\n" if self._action.language else "; "
        plan = [roles.plan.format(actions=separator.join(brief.plan))] if brief.plan else []
        opening = "\n\n".join([session.opening, *posed, *plan])
        own = _NO_TASK if brief.hidden else session.goal or session.opening
        written = self._written(brief)
        texts = [example.text for example in written if example.text]
        texts += map(self._as_text, solved if prompts.has_place_for_examples else ())
        words = {
            "role": brief.system or session.solver_prompt(roles.solver, brief.goal),
            "manual": session.manual,
            "rules": prompts.fill("rules", manual=session.manual),
            "examples": session.respell("".join(texts)),
            "opening": opening,
            "task": "\n".join([brief.goal or own, *plan]),
            "max_turns": turns,
            **self._how_to_reply(tools),
        }
        system = prompts.fill("system", **words)
        dialogues = self._dialogues(written, solved, tools)
        preamble = [*self._instruction(system), *((r, session.respell(t)) for r, t in dialogues)]
        scene = Scene(words, preamble, await self.admissible(session))
        return Episode(brief.task, opening, system=system, scene=scene)

    async def admissible(self, session: Session) -> tuple[str, ...]:
        return tuple(await session.commands()) if self._agent.admissible else ()

    def messages(self, scene: Scene, turns: Sequence[Turn], tools: Tools) -> Messages:
        """The whole prompt for the reply that follows these turns."""
        if self._agent.history == "text":
            return [*scene.preamble, ("user", self.shown(scene, turns, tools))]
        messages = [*scene.preamble, ("user", self.shown(scene, (), tools))]
        for number in self._window(turns):
            reply = self._reply(turns[number], tools)
            answer = self.shown(scene, turns[: number + 1], tools)
            messages += [("assistant", reply), (self.observer, answer)]
        return messages

    def shown(self, scene: Scene, turns: Sequence[Turn], tools: Tools) -> str:
        """The message that follows these turns."""
        prompts, name = self._prompts, "observation" if turns else "opening"
        commands = turns[-1].admissible if turns else scene.admissible
        listed = prompts.template("command_separator").join(
            prompts.fill("command", command=command) for command in commands
        )
        window = self._window(turns)
        wanted = prompts.shows("history", name)
        return prompts.fill(
            name,
            **scene.words,
            observation=_observed(scene, turns, len(turns)),
            admissible=prompts.fill("admissible", commands=listed) if commands else "",
            step=len(turns) + 1,
            steps_taken=len(turns),
            steps_shown=len(window),
            history=self._history(scene, turns, window, tools) if wanted else "",
        )

    def correction(self, tools: Tools, *, cut_off: bool) -> str:
        name = "cut_off" if cut_off else "correction"
        return self._prompts.fill(name, **self._how_to_reply(tools))

    def _how_to_reply(self, tools: Tools) -> dict[str, str]:
        action, form = self._action, self._form
        call = Call(action.name, action.example or action.parameter.upper())
        asked = self._prompts.form
        return {
            "form": form.instructions(tools) if asked is None else asked,
            "sample": form.write(call, tools, "..." if form.reasons else ""),
        }

    def _instruction(self, system: str) -> Messages:
        if (answer := self._prompts.acknowledgement) and system:
            return [("user", system), ("assistant", answer)]
        return [("system", system)] if system else []

    def _written(self, brief: Brief) -> list[WrittenExample]:
        proposes = self.roles.proposer and (brief.system or "").startswith(self.roles.proposer)
        role = "proposer" if proposes else None if brief.system else "solver"
        kinds = (None, brief.task.kind)
        return [e for e in self._prompts.examples if e.role == role and e.task_type in kinds]

    def _dialogues(
        self, written: Sequence[WrittenExample], solved: Sequence[Episode], tools: Tools
    ) -> Iterator[tuple[str, str]]:
        for example in written:
            for number, text in enumerate(example.messages):
                yield "assistant" if number % 2 else "user", text
        for episode in () if self._prompts.has_place_for_examples else solved:
            for number, turn in enumerate(episode.turns):
                shown = self.shown(episode.scene, episode.turns[:number], tools)
                yield self.observer if number else "user", shown
                yield "assistant", turn.reply

    def _as_text(self, example: Episode) -> str:
        turns, words = example.turns, example.scene.words
        history = self._history(example.scene, turns, range(len(turns)), (self._action,))
        return self._prompts.fill("example", **words, history=history)

    def _window(self, turns: Sequence[Turn]) -> range:
        size = self._agent.window
        return range(0 if size is None else max(0, len(turns) - size), len(turns))

    def _history(self, scene: Scene, turns: Sequence[Turn], window: range, tools: Tools) -> str:
        return "\n".join(
            self._prompts.fill(
                "past_turn",
                step=number + 1,
                observation=_observed(scene, turns, number),
                reply=self._reply(turns[number], tools),
                action=spelt(call, tools) if (call := turns[number].call) else "(unreadable)",
                result=turns[number].observation,
            )
            for number in window
        )

    def _reply(self, turn: Turn, tools: Tools) -> str:
        if self._agent.keep_reasoning:
            return turn.reply
        if turn.call:
            return self._form.write(turn.call, tools)
        return without_thinking(turn.reply)


def _observed(scene: Scene, turns: Sequence[Turn], number: int) -> object:
    """What the turn of this index was a reply to."""
    return turns[number - 1].observation if number else scene.words["opening"]
