"""serve.py MODULE PORT [ARGUMENT...]: serves one OpenStack API on loopback.

The services parse sys.argv as they are imported, so gunicorn's own command line cannot be used.
"""

import importlib
import sys
from typing import Any

from gunicorn.app.base import BaseApplication

MODULE, PORT, *ARGUMENTS = sys.argv[1:]
OPTIONS = {
    "bind": f"127.0.0.1:{PORT}",
    "threads": 8,
    "worker_class": "gthread",
    "timeout": 300,
    "graceful_timeout": 1,
    "keepalive": 0,
    "control_socket_disable": True,
}


class Service(BaseApplication):
    def load_config(self) -> None:
        for key, value in OPTIONS.items():
            self.cfg.set(key, value)

    def load(self) -> Any:
        sys.argv = [MODULE, *ARGUMENTS]
        return importlib.import_module(MODULE).application


Service().run()
