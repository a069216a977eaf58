"""Making data in the official layout, under `APPWORLD_ROOT`."""

import json
import random
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from appworld.apps import get_all_apps
from appworld.apps.model_lib import CachedDBHandler
from appworld.collections.api_docs import ApiDocCollection
from appworld.collections.models import ModelCollection
from appworld.common.constants import DB_VERSION, PASSWORD, SALT
from appworld.common.path_store import path_store
from appworld.common.utils import freeze_time, unpack_bundle

_DOC_FIELDS = ("api_name", "path", "method", "description", "parameters", "response_schemas")


def unpack() -> None:
    """The official bundle, as the package's own download does."""
    unpack_bundle(sys.argv[1], path_store.root, PASSWORD, SALT)


def generate() -> None:
    """The databases and API docs of a world that standard input describes."""
    plan, data = json.load(sys.stdin), Path(path_store.data)
    docs = ApiDocCollection.build(load_apps=tuple(get_all_apps(skip_admin=True)))
    (data / "api_docs/standard").mkdir(parents=True)
    rows = []
    for app, apis in docs.items():
        marked = {name: doc | {"canary_string": ""} for name, doc in apis.items()}
        (data / f"api_docs/standard/{app}.json").write_text(json.dumps(marked))
        for doc in apis.values():
            rows.append(("api_docs.ApiDoc", {"app_name_": app} | {f: doc[f] for f in _DOC_FIELDS}))
    random.seed(0)
    with freeze_time(datetime.fromisoformat(plan["now"])):
        base = ModelCollection.load(":memory:base", load_apps=get_all_apps(), create_db=True)
        _insert(base, rows + plan["rows"])
        base.save(str(data / "base_dbs"), format="full")
        for task_id, task in plan["tasks"].items():
            CachedDBHandler.reset()
            folder = data / "tasks" / task_id
            models = ModelCollection.load(":memory:task", str(data / "base_dbs"), ["supervisor"])
            _insert(models, task["rows"])
            models.save(str(folder / "dbs"), format="changes")
            for app in get_all_apps():
                (folder / f"dbs/{app}.jsonl").touch()
            specs = task["specs"] | {"datetime": plan["now"], "db_version": DB_VERSION}
            (folder / "specs.json").write_text(json.dumps(specs))


def _insert(models: Any, rows: list[tuple[str, dict[str, Any]]]) -> None:
    for name, fields in rows:
        app, model = name.split(".")
        models[app][model].create(**fields).save()
