"""Starts a Ray instance that listens on loopback alone and contacts nothing, or joins one."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from ..errors import UsageError

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is the switch that keeps every service on 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def connect(address: str | None) -> None:
    """A process that is connected already stays as it is."""
    import ray

    if ray.is_initialized():
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address:
        try:
            ray.init(address, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"cannot join the Ray cluster at {address}: {error}") from None
        return
    with (
        patch.dict(os.environ, _PRIVATE),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and reporting both off, Ray would still start their process, which
        # asks three clouds' metadata services where it is running.
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local",
            num_gpus=0,
            resources={"TPU": 0},  # On finding one, it would ask Google's metadata service too.
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(_short_folder()),
        )


def _short_folder() -> Path:
    """Ray adds 65 bytes to it for its sockets, whose paths hold only 107."""
    folder = Path(tempfile.gettempdir())
    short = next(path for path in (folder, folder.parent, Path("/tmp")) if len(bytes(path)) < 36)
    return short / "ray"
