#!/usr/bin/env python3
"""Credits `coin` deposits to some public keys in SQLite, by following a node's feed.

Each page of the feed is one SQLite transaction, which also holds the id to resume after. So a
kill of this program or of the node neither loses a deposit nor counts one twice.

Deposits are taken from receipts, never from transactions: a transfer that trapped, as a repeated
one does, is on the chain too, but left no event.
"""

import argparse
import http.client
import json
import logging
import re
import sqlite3
import sys
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

WAIT_SECS = 60
RETRY_SECS = 0.5
HEADER_BYTES = 290
CREDIT_BYTES = 72

SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (chain_id TEXT NOT NULL, watched TEXT NOT NULL, block TEXT);
CREATE TABLE IF NOT EXISTS deposits (
    block TEXT NOT NULL,
    position INTEGER NOT NULL,
    event INTEGER NOT NULL,
    height INTEGER NOT NULL,
    transaction_id TEXT NOT NULL,
    recipient TEXT NOT NULL,
    sender TEXT NOT NULL,  -- zeros for a reward
    amount TEXT NOT NULL,  -- a u64, which SQLite's signed integers cannot hold
    PRIMARY KEY (block, position, event)
);
"""


class Refused(Exception):
    """Something that trying again will not mend."""


class Node:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def raw(self, path: str) -> bytes:
        with urllib.request.urlopen(f"{self.url}/v1/{path}", timeout=WAIT_SECS + 30) as reply:
            return bytes(reply.read())

    def get(self, path: str) -> Any:
        return json.loads(self.raw(path))

    def find(self, path: str) -> Any:
        """None for a 404. The node never answers a failure of its own with one."""
        try:
            return self.get(path)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None


class Borsh:
    """Reads the protocol's encoding."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, length: int) -> bytes:
        self.at += length
        if self.at > len(self.data):
            raise Refused("the node sent a block that does not decode")
        return self.data[self.at - length : self.at]

    def number(self, length: int) -> int:
        return int.from_bytes(self.take(length), "little")

    def sized(self) -> bytes:
        return self.take(self.number(4))

    def items(self) -> range:
        return range(self.number(4))


@dataclass(frozen=True)
class Credit:
    position: int
    event: int
    recipient: str
    sender: str
    amount: int


def coin_credits(block: bytes, coin: bytes) -> Iterator[Credit]:
    """Every transfer, fee and reward in an encoded block."""
    body = Borsh(block)
    body.take(HEADER_BYTES)
    body.sized()  # producer data
    for _ in body.items():
        body.take(8 + 8)  # limits
        if body.number(1) == 1:
            body.sized()  # a deploy's code
        body.take(32)  # the program, or the salt
        body.sized()  # the input
    for position in body.items():
        body.take(1 + 8 + 8 + 8)  # status, compute, state, growth
        for event in body.items():
            program, payload = body.take(32), body.sized()
            # Any program can emit the same bytes.
            if program == coin and len(payload) == CREDIT_BYTES:
                credit = Borsh(payload)
                recipient, sender = credit.take(32).hex(), credit.take(32).hex()
                yield Credit(position, event, recipient, sender, credit.number(8))


class Indexer:
    def __init__(self, node: Node, database: sqlite3.Connection, watched: set[str]) -> None:
        self.node, self.database, self.watched = node, database, watched
        programs = {item["name"]: item["id"] for item in node.get("programs?limit=1000")["items"]}
        if "coin" not in programs:
            raise Refused("this network has no `coin` program")
        self.coin = bytes.fromhex(programs["coin"])

        identity = (node.get("status")["chain_id"], " ".join(sorted(watched)))
        stored = database.execute("SELECT chain_id, watched FROM progress").fetchone()
        if stored is None:
            with database:
                database.execute("INSERT INTO progress VALUES (?, ?, NULL)", identity)
        elif stored != identity:
            raise Refused("the database follows another chain or other keys; start a new one")

    def step(self, wait_secs: int) -> bool:
        """Applies one page of the feed. False if there was no news."""
        (after,) = self.database.execute("SELECT block FROM progress").fetchone()
        page = self.node.find(f"feed?after={after or ''}&wait={wait_secs}")
        with self.database:
            if page is None:
                self.rewind()
                return True
            for item in page["items"]:
                if item["type"] == "connected":
                    self.connect(item["block"], item["height"])
                    self.stand_on(item["block"])
                else:
                    self.disconnect(item["block"])
                    self.stand_on(item["parent"])
        return bool(page["items"])

    def connect(self, block: str, height: int) -> None:
        # By id: the events at this height may be another block's by now.
        found = coin_credits(self.node.raw(f"blocks/{block}/raw"), self.coin)
        deposits = [credit for credit in found if credit.recipient in self.watched]
        ids = self.node.get(f"blocks/{block}")["transactions"] if deposits else []
        for credit in deposits:
            place = (block, credit.position, credit.event, height, ids[credit.position])
            row = (*place, credit.recipient, credit.sender, str(credit.amount))
            self.database.execute("INSERT INTO deposits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            logging.info("height %d: %d to %s", height, credit.amount, credit.recipient)

    def disconnect(self, block: str) -> None:
        if self.database.execute("DELETE FROM deposits WHERE block = ?", (block,)).rowcount:
            logging.warning("took back the deposits of block %s", block)

    def stand_on(self, block: str | None) -> None:
        self.database.execute("UPDATE progress SET block = ?", (block,))

    def rewind(self) -> None:
        """The node does not know our block: goes back to the last deposit that still stands."""
        newest_first = "SELECT DISTINCT block, height FROM deposits ORDER BY height DESC"
        for block, _ in self.database.execute(newest_first).fetchall():
            summary = self.node.find(f"blocks/{block}")
            if summary and summary["canonical"]:
                self.stand_on(block)
                return
            self.disconnect(block)
        self.stand_on(None)


def totals(database: sqlite3.Connection) -> Counter[str]:
    sums: Counter[str] = Counter()
    for recipient, amount in database.execute("SELECT recipient, amount FROM deposits"):
        sums[recipient] += int(amount)
    return sums


def follow(node: Node, database: sqlite3.Connection, watched: set[str], once: bool) -> None:
    reported = None
    while True:
        try:
            indexer = Indexer(node, database, watched)
            while indexer.step(0 if once else WAIT_SECS) or not once:
                reported = None
            return
        except (OSError, http.client.HTTPException) as error:
            if once:
                raise Refused(f"{node.url}: {error}") from error
            if reported != str(error):
                logging.warning("%s: %s; trying again", node.url, error)
            reported = str(error)
            time.sleep(RETRY_SECS)


def public_key(text: str) -> str:
    key = text.strip().lower().removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise argparse.ArgumentTypeError("a public key has 64 hex digits")
    return key


def main() -> None:
    parser = argparse.ArgumentParser(description="Credits `coin` deposits in SQLite.")
    parser.add_argument("database", help="the SQLite file, made if it is not there")
    parser.add_argument(
        "--watch", action="append", required=True, type=public_key, metavar="PUBKEY"
    )
    parser.add_argument("--node", default="http://127.0.0.1:7341", metavar="URL")
    parser.add_argument("--once", action="store_true", help="stop at the tip, and print totals")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        with closing(sqlite3.connect(args.database)) as database:
            database.executescript(SCHEMA)
            follow(Node(args.node), database, set(args.watch), args.once)
            sums = totals(database)
    except (Refused, sqlite3.Error, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(json.dumps({key: sums[key] for key in args.watch}))


if __name__ == "__main__":
    main()
