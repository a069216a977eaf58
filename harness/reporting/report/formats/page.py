"""One page that needs no other file, no script and no network."""

import base64
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.reporting.report.document import Document


def page(document: Document, images: Mapping[str, bytes], files: Sequence[str]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    return templates.get_template("page.html").render(
        document=document, images=encoded, files=files
    )
