"""What the agent is told. `nano` is pretrained on these exact words."""

import json
from collections.abc import Mapping
from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from harness.core.errors import HarnessError
from harness.core.types import Tool
from harness.envs.base import Prompts

EXECUTE = Tool(
    "execute",
    "Run Python code, and see what it prints.",
    "code",
    language="python",
    example="print(apis.api_docs.show_app_descriptions())",
)

PROMPTS = Prompts(
    solver=(
        "You do a task for your supervisor by running Python that calls the APIs of their apps. "
        "Work alone, in small steps, and change nothing that the task does not ask for. When it "
        "is done, run apis.supervisor.complete_task(). If the task is a question, pass the bare "
        "value as answer=, without a sentence around it."
    ),
    proposer=(
        "You can run Python that calls the APIs of your supervisor's apps, and you have been "
        "given no task. Explore, think of a task or a question that they might have for you, and "
        "carry it out. For a question, find the answer in an API's result and run "
        "apis.supervisor.complete_task(answer=...). Then call finish with an instruction from "
        "which another agent, starting where you started, could do the same. Name each app that "
        "it needs, and never the answer."
    ),
    subtasks="Each time you complete a distinct part of the task, call sub_finish to describe it.",
    one_shot=(
        "You could run Python that calls the APIs of your supervisor's apps, and you have been "
        "given no task. Without acting, think of a task that they might have for you. Call finish "
        'with the instruction, then "Ends with:" and the calls that must have succeeded, as in: '
        "venmo.create_transaction(amount=5); spotify.like_song()"
    ),
    goal="Task: {goal}",
    plan="A plan, which may be incomplete:\n{actions}",
)

MANUAL = """\
Variables last from turn to turn, and you see only what you print. An API is called with keyword \
arguments, as apis.APP.API(name=value). To learn them:
print(apis.api_docs.show_app_descriptions())
print(apis.api_docs.show_api_descriptions(app_name='APP'))
print(apis.api_docs.show_api_doc(app_name='APP', api_name='API'))
apis.supervisor has your supervisor's profile and passwords. Most other APIs need the access_token \
that their app's login returns. Long lists come in pages, by page_index. Files and dates are those \
of the apps, not of this computer."""

_SCENE = "Your supervisor is {first_name} {last_name} ({email}, {phone_number})."


def opening(scene: Mapping[str, Any], *, hidden: bool) -> str:
    text = _SCENE.format_map(scene["supervisor"])
    return text if hidden else f"{text}\n\n{PROMPTS.goal.format(goal=scene['instruction'])}"


def fill(template: str, scene: Mapping[str, Any], instruction: str) -> str:
    """With the variables that the official prompts use, under each of their names."""
    apps = [{"name": app, "description": text} for app, text in scene["app_descriptions"].items()]
    try:
        compiled = SandboxedEnvironment(undefined=StrictUndefined).from_string(template)
        text: str = compiled.render(
            instruction=instruction,
            input_str=instruction,
            supervisor=scene["supervisor"],
            main_user=scene["supervisor"],
            app_descriptions=json.dumps(apps, indent=1),
        )
    except TemplateError as error:
        raise HarnessError(f"The prompt file cannot be filled in: {error}.") from None
    return text
