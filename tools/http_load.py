#!/usr/bin/env python3
"""Times `curl` of the status, and SIGTERM, on a node that many stalled clients are connected to.

It starts its own node. It exits 1 if the status takes over 1 s, or the stop over 5 s.
"""

import argparse
import resource
import socket
import statistics
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from local_node import PATIENCE_SECS, LocalNode

STATUS_LIMIT_SECS = 1
STOP_LIMIT_SECS = 5
SAMPLES = 30


def crowds(tip: str) -> dict[str, list[bytes]]:
    """What each kind of client sends before it stalls. None of them reads."""
    post = b"POST /v1/blocks HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    get = "GET /v1/{} HTTP/1.1\r\nHost: localhost\r\n\r\n".format
    kinds = {
        "idle": [b""],
        "slow head": [b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\nSlow: "],
        "half-sent body": [post % (1 << 20) + bytes(64 << 10)],
        "oversized": [b"GET /" + b"a" * (64 << 10), post % (1 << 40)],
        "waiting on the feed": [get(f"feed?after={tip}&wait=300").encode()],
        "never reading 8 MiB": [get("programs/kv/records/61/raw").encode()],
    }
    return kinds | {"all of these": [sent for kind in kinds.values() for sent in kind]}


def process_figure(node: LocalNode, label: str) -> int:
    return int(Path(f"/proc/{node.process.pid}/status").read_text().split(label)[1].split()[0])


def status_secs(node: LocalNode) -> float:
    curl = ["curl", "-sSf", "-o", "/dev/null", "-w", "%{time_total}", f"{node.url}/v1/status"]
    return float(subprocess.run(curl, check=True, stdout=subprocess.PIPE).stdout)


def measure(node: LocalNode, name: str, requests: list[bytes], count: int) -> bool:
    host, port = node.address.split(":")
    with ExitStack() as stack:
        slow = []
        for number in range(count):
            client = stack.enter_context(socket.create_connection((host, int(port))))
            request = requests[number % len(requests)]
            with suppress(OSError):
                client.sendall(request)
            slow += [client] if request.endswith(b"Slow: ") else []
        times = []
        for _ in range(SAMPLES):
            for client in slow:
                with suppress(OSError):
                    client.send(b"a")
            times.append(status_secs(node))
            time.sleep(0.05)
        threads, peak_kib = process_figure(node, "Threads:"), process_figure(node, "VmHWM:")
        began = time.monotonic()
        node.process.terminate()
        code = node.process.wait(PATIENCE_SECS)
        stop_secs = time.monotonic() - began
    print(
        f"{name:<20} {statistics.median(times) * 1000:>9.1f} {max(times) * 1000:>9.1f} "
        f"{threads:>7} {peak_kib >> 10:>8} {stop_secs * 1000:>7.0f} {code:>4}"
    )
    return max(times) <= STATUS_LIMIT_SECS and stop_secs <= STOP_LIMIT_SECS and code == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=1000)
    count = parser.parse_args().connections
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"{count:<5} clients        median ms  worst ms threads peak MiB stop ms exit")
    held = []
    with LocalNode() as node:
        fill = struct.pack("<BI1sIB", 3, 1, b"a", 8 << 20, 7)
        node.ting("call", "kv", "--input", fill.hex())
        tip = node.ting("mine", 1)["tip"]
        for name, requests in crowds(tip).items():
            node.kill()
            node.start()
            held.append(measure(node, name, requests, count))
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
