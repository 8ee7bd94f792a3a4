"""Points a trial's S3 clients at its bucket."""

import os
from collections.abc import Callable
from typing import Any

from ..introspect.imports import wrap_on_import


def use_endpoint(variables: dict[str, str]) -> None:
    os.environ.update(variables)
    wrap_on_import("obstore.store:S3Store.__new__", _allowing_http)


def _allowing_http(new: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """obstore ignores AWS_ALLOW_HTTP once it is given any option for its client, as by LitData."""
    if options := keywords.get("client_options"):
        keywords["client_options"] = {**options, "allow_http": True}
    return new(*arguments, **keywords)
