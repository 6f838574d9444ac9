"""indexer.py against a real node, whose own balances and events are the truth."""

import json
import random
import sqlite3
import struct
import subprocess
import sys
import time
import unittest
from contextlib import closing

from indexer import HEADER_BYTES, Borsh
from local_node import ROOT, LocalNode, eventually

# The curve's base point, twice that, and three times.
ALICE = "58" + "66" * 31
BOB = "c9a3f86aae465f0e56513864510f3997561fa2c9e85ea21dc2292309f3cd6022"
STRANGER = "d4b4f5784868c3020403246717ec169ff79e26608ea126a1ab69ee77d1b16712"
# With both limits given, a transaction is sent even if it traps.
INSIST = ("--compute-limit", 250_000, "--state-limit", 11)


class IndexerTest(unittest.TestCase):
    def setUp(self):
        # Short epochs and a short window let a few hundred blocks settle.
        self.node = node = self.enterContext(LocalNode("--set", "epoch_blocks=2", undo_window=30))
        node.kill()
        node.start(reward_to=node.ting("key", "new")["public_key"])
        node.ting("mine", 2)
        self.database = node.scratch / "deposits.db"
        self.command = [sys.executable, ROOT / "tools/indexer.py", self.database]
        self.command += ["--node", node.url, "--watch", ALICE, "--watch", BOB.upper()]

    def run_once(self):
        ran = subprocess.run([*self.command, "--once"], capture_output=True, text=True)
        self.assertEqual(ran.returncode, 0, ran.stderr)
        return json.loads(ran.stdout)

    def spawn(self):
        process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def rows(self, query):
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute(query).fetchall()

    def pay(self, to, amount, *options):
        sent = self.node.ting("coin", "send", to, amount, *options)
        self.node.ting("mine", 1)
        return sent["id"]

    def statuses(self, transaction):
        found = self.node.get(f"/v1/transactions/{transaction}")["items"]
        return [occurrence["receipt"]["status"] for occurrence in found]

    def check(self):
        totals = self.run_once()
        for key in (ALICE, BOB):
            self.assertEqual(totals[key], self.node.ting("coin", "balance", key)["balance"])
            events = self.node.get(f"/v1/programs/coin/events?topic={key}&limit=1000")["items"]
            expected = [(e["block"], e["position"], e["index"], e["transaction"]) for e in events]
            columns = "block, position, event, transaction_id"
            query = (
                f"SELECT {columns} FROM deposits WHERE recipient = '{key}' ORDER BY height, 2, 3"
            )
            self.assertEqual(self.rows(query), expected)
        return totals[ALICE], totals[BOB]

    def test_trapped_repeated_and_imitated_transfers_credit_nothing(self):
        node = self.node
        first = self.pay(ALICE, 100)
        # Its input follows the reward claim's, and is the same transaction when sent again.
        block = Borsh(node.raw("/v1/blocks/3/raw"))
        block.take(HEADER_BYTES)
        block.sized()
        inputs = [block.take(8 + 8 + 1 + 32) and block.sized() for _ in block.items()]
        again = node.ting("call", "coin", "--input", max(inputs, key=len).hex(), *INSIST)
        node.ting("mine", 1)
        self.assertEqual((again["id"], self.statuses(first)), (first, [0, 1]))

        self.assertEqual(self.statuses(self.pay(BOB, 10**18, *INSIST)), [1])
        imitation = bytes.fromhex(BOB + STRANGER) + struct.pack("<Q", 5)
        node.ting("call", "kv", "--input", (struct.pack("<BI", 4, 72) + imitation).hex())
        node.ting("deploy", ROOT / "tests/fixtures/programs/counter.wasm")
        self.pay(STRANGER, 7)
        self.assertEqual(self.check(), (100, 0))

        self.pay(ALICE, 100, "--fee", 3)
        self.assertEqual(self.check(), (200, 0))

    def test_a_reorganization_takes_a_deposit_back_and_another_returns_it(self):
        node = self.node
        sent = self.pay(ALICE, 100)
        node.ting("mine", 3)
        self.assertEqual(self.check(), (100, 0))
        marked = node.ting("invalidate", 3)["id"]
        self.assertEqual(self.check(), (0, 0))
        # So that the same nonce is spent on another.
        node.ting("deferred", "drop", sent)
        self.pay(BOB, 40)
        self.assertEqual(self.check(), (0, 40))
        node.ting("reconsider", marked)
        self.assertEqual(self.check(), (100, 0))

    def test_it_resumes_when_the_node_has_forgotten_its_block(self):
        node = self.node
        self.pay(ALICE, 1)
        sent = self.pay(ALICE, 20)
        self.assertEqual(self.check(), (21, 0))
        marked = node.ting("invalidate", 4)["id"]
        node.ting("deferred", "drop", sent)
        self.pay(BOB, 300)
        node.ting("mine", 200)
        eventually("the branch is forgotten", lambda: len(node.get("/v1/tips")["items"]) == 1)
        with self.assertRaisesRegex(OSError, "404"):
            node.get(f"/v1/feed?after={marked}")
        self.assertEqual(self.check(), (1, 300))

    def test_kills_of_either_side_among_reorganizations_change_nothing(self):
        node, chance = self.node, random.Random(1)
        self.run_once()
        indexer = self.spawn()
        for round_number in range(24):
            for _ in range(3):
                self.pay(chance.choice([ALICE, BOB]), chance.randrange(1, 1000))
            height = node.ting("mine", chance.randrange(1, 20))["height"]
            if round_number % 2:
                node.ting("invalidate", max(3, height - chance.randrange(20)))
            time.sleep(chance.random() / 20)
            if round_number % 3 == 0:
                node.kill()
                node.start()
            if chance.random() < 0.5:
                indexer.kill()
                indexer.wait()
                indexer = self.spawn()
        tip = node.ting("mine", 1)["tip"]
        eventually("it follows", lambda: self.rows("SELECT block FROM progress") == [(tip,)])
        indexer.kill()
        self.assertTrue(all(self.check()))

    def test_a_database_is_not_used_for_other_keys(self):
        self.run_once()
        command = [*self.command, "--once", "--watch", STRANGER]
        ran = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(ran.returncode, 1)
        self.assertIn("other keys", ran.stderr)


if __name__ == "__main__":
    unittest.main()
