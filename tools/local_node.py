"""A node on a temporary directory and a free loopback port, for the tools and their tests.

`TING` names the binary. Without it, the debug build is used.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

ROOT = Path(__file__).resolve().parent.parent
TING = os.environ.get("TING", str(ROOT / "target/debug/ting"))
PATIENCE_SECS = 120

# Everything here is on loopback, where a proxy from the environment cannot reach.
os.environ["no_proxy"] = "*"

T = TypeVar("T")


def eventually(what: str, check: Callable[[], T | None]) -> T:
    """Waits until `check` gives something true. A server that is not up yet counts as no."""
    deadline = time.monotonic() + PATIENCE_SECS
    while time.monotonic() < deadline:
        try:
            if found := check():
                return found
        except OSError:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting until {what}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class LocalNode:
    def __init__(self, *init: str, **config: object) -> None:
        self.temporary = tempfile.TemporaryDirectory(prefix="ting-")
        self.scratch = Path(self.temporary.name)
        self.dir = self.scratch / "data"
        self.ting("init", *init)
        self.config: dict[str, object] = {"rest_listen": "127.0.0.1:0", "p2p_listen": None}
        self.start(**{"min_free_disk_mib": 0, **config})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.temporary.cleanup()

    def start(self, **config: object) -> None:
        """Starts it, on the port that it had before if it had one."""
        self.config |= config
        (self.dir / "config.json").write_text(json.dumps(self.config))
        log = self.scratch / "log"
        with log.open("w") as stderr:
            self.process = subprocess.Popen([TING, "run", "--datadir", self.dir], stderr=stderr)
        eventually(
            "the node is ready",
            lambda: "ready, with" in log.read_text() or self.process.poll() is not None,
        )
        if self.process.poll() is not None:
            raise RuntimeError(log.read_text())
        self.address = log.read_text().split("REST listens on http://")[1].split()[0]
        self.url = f"http://{self.address}"
        self.config["rest_listen"] = self.address

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ting(self, *args: object) -> Any:
        command = [TING, "--datadir", str(self.dir), "--json", *map(str, args)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def raw(self, path: str) -> bytes:
        with urllib.request.urlopen(self.url + path, timeout=PATIENCE_SECS) as reply:
            return bytes(reply.read())

    def get(self, path: str) -> Any:
        return json.loads(self.raw(path))
