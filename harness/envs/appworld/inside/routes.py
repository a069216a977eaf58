"""The documented APIs: the only requests that reach a world."""

from functools import cache
from typing import Any

from appworld.apps import get_all_apps
from appworld.common.utils import get_name_to_apis, import_apis_module
from starlette.routing import Match


class Undocumented(Exception):
    """Such as the server's own controls, and the `admin` app, which can credit any card."""


@cache
def documented(app: str) -> dict[str, dict[str, str]]:
    """Each API's path and method, as in the package's docs, which take seconds to build."""
    names = get_name_to_apis(app) if app in get_all_apps(skip_admin=True) else ()
    return {
        route.name: {"path": f"/{app}{route.path}", "method": min(route.methods)}
        for route in import_apis_module(app).app.routes
        if route.name in names
    }


def resolve(method: str, path: str) -> tuple[str, dict[str, Any]]:
    """The API's name and the arguments in the path. No name: the app itself will refuse it."""
    app, _, rest = path.removeprefix("/").partition("/")
    if app not in get_all_apps(skip_admin=True):
        raise Undocumented(f"No app named '{app}' found.")
    for route in import_apis_module(app).app.routes:
        match, found = route.matches({"type": "http", "method": method, "path": f"/{rest}"})
        if match is Match.FULL:
            if route.name not in documented(app):
                raise Undocumented("Not Found")
            return f"{app}.{route.name}", found["path_params"]
    return "", {}
