"""The status page in Chromium. With SCREENSHOT=FILE, it also saves the README's picture."""

import os
import random
import shutil
import struct
import unittest

from playwright.sync_api import expect, sync_playwright

from local_node import PATIENCE_SECS, LocalNode

MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"
SMALL_LIMITS = ("compute=2000000", "state=512", "data=32768", "growth=32768")


class StatusPageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        chromium = cls.enterClassContext(sync_playwright()).chromium
        cls.browser = chromium.launch(executable_path=shutil.which("chromium"))
        cls.addClassCleanup(cls.browser.close)
        expect.set_options(timeout=PATIENCE_SECS * 1000)

    def open(self, node):
        self.page = page = self.browser.new_page(viewport={"width": 1160, "height": 600})
        self.addCleanup(page.close)
        self.requested, self.complaints = [], []
        page.on("request", lambda request: self.requested.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(error.message))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.goto(node.url)
        return page

    def look_up(self, text):
        self.page.get_by_label("Look up").fill(text)
        self.page.get_by_role("button").click()
        return self.page.locator("#found")

    def busy_node(self):
        """A chain with an invalid branch, one that lost, and blocks of different sizes."""
        settings = [word for limit in SMALL_LIMITS for word in ("--set", f"limits.{limit}")]
        node, chance = self.enterContext(LocalNode(*settings)), random.Random(4)
        node.ting("mine", 34)
        node.ting("invalidate", 31)
        node.ting("mine", 12)
        lost = node.ting("invalidate", 41)["id"]
        node.ting("mine", 4)
        node.ting("reconsider", lost)
        for height in range(45, 53):
            for _ in range(chance.randrange(1, 6)):
                puts = [
                    struct.pack("<BI8sI100x", 1, 8, chance.randbytes(8), 100)
                    for _ in range(chance.randrange(5, 40))
                ]
                node.ting("call", "kv", "--input", b"".join(puts).hex())
            node.ting("mine", 1)
            if height == 48:
                node.kill()
                node.start()
        return node

    def test_it_shows_the_chain_and_follows_it(self):
        node = self.busy_node()
        page, status = self.open(node), node.get("/v1/status")
        expect(page.locator("#tip")).to_contain_text(f"52{status['tip'][:24]}")
        expect(page.locator("#sync")).to_contain_text("Height 52 of 52")
        expect(page.locator("#durability")).to_contain_text("not yet forced")
        expect(page.locator("#warnings")).to_be_hidden()
        for tip in node.get("/v1/tips")["items"]:
            label = f"{tip['id'][:8]} {tip['status']} at {tip['height']}"
            expect(page.locator(f"#branches g.{tip['status']} text")).to_have_text(label)
        expect(page.locator("#branches g")).to_have_count(3)

        forced = status["durability"]["forced_height"]
        commits = ["forced" if height <= forced else "not yet" for height in range(52, 42, -1)]
        self.assertEqual(set(commits), {"forced", "not yet"})
        expect(page.locator("#blocks td:last-child")).to_have_text(commits)
        used = node.get("/v1/blocks/52")["used"]["state"]
        state = page.locator("#blocks td").nth(5)
        expect(state).to_have_attribute("title", f"{used} of 512")
        whole, part = (bar.bounding_box()["width"] for bar in state.locator("span").all())
        self.assertAlmostEqual(part / whole, used / 512, delta=0.02)
        if path := os.environ.get("SCREENSHOT"):
            page.screenshot(path=path, full_page=True)

        node.ting("mine", 1)
        expect(page.locator("#blocks td").first).to_have_text("53")
        page.set_viewport_size({"width": 380, "height": 700})
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 380)
        self.assertEqual(self.complaints, [])
        self.assertEqual([url for url in self.requested if not url.startswith(node.url)], [])

    def test_it_looks_up_blocks_and_transactions(self):
        node = self.enterContext(LocalNode())
        sent = node.ting("kv", "put", "a", "b")["id"]
        page = self.open(node)
        expect(self.look_up(sent)).to_contain_text("waits in the mempool")
        block = node.ting("mine", 1)["tip"]
        expect(self.look_up(" 1 ")).to_contain_text("valid, canonical, 1 confirmation")
        page.locator("#found").get_by_role("link", name=sent).click()
        expect(page.locator("#found")).to_contain_text("height 1, position 0")
        expect(self.look_up(f"0x{block.upper()}")).to_contain_text("Block 1")
        expect(self.look_up("1,000")).to_contain_text("no block at height 1000")
        expect(self.look_up("0" * 64)).to_contain_text("no stored block")

    def test_markup_stays_text_and_warnings_show(self):
        node = self.enterContext(LocalNode("--set", f"name={MARKUP}", min_free_disk_mib=1 << 30))
        page = self.open(node)
        expect(page.locator("#network")).to_contain_text(MARKUP)
        expect(self.look_up(MARKUP)).to_contain_text(MARKUP)
        expect(page.locator("img, b")).to_have_count(0)
        expect(page.get_by_role("alert")).to_contain_text("low disk")
        node.kill()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        node.start(min_free_disk_mib=0)
        expect(page.locator("#warnings")).to_be_hidden()

    def test_it_shows_the_progress_of_a_sync_and_of_a_replay(self):
        # Either passes too quickly on a small chain, so the real status is edited on its way.
        node = self.enterContext(LocalNode())
        node.ting("mine", 2)
        page, status = self.open(node), node.get("/v1/status")
        page.route("**/v1/status", lambda route: route.fulfill(json=status))
        status["best_header_height"] = 2000
        expect(page.locator("#sync")).to_contain_text("Catching upHeight 2 of 2,000")
        status["replaying"] = {"height": 5, "target_height": 9, "fork_height": 1}
        expect(page.locator("#sync")).to_contain_text("ReplayingHeight 5 of 9")

    def test_a_page_from_another_origin_cannot_post(self):
        node, other = self.enterContext(LocalNode()), self.enterContext(LocalNode())
        page = self.open(node)
        post = """url => fetch(url, {method: "POST", mode: "no-cors", body: '{"program": "kv"}'})"""
        for origin, waiting in ((other, 0), (node, 1)):
            page.goto(f"{origin.url}/healthz")
            with page.expect_request("**/v1/transactions"):
                page.evaluate(
                    f"url => ({post})(url).catch(() => {{}})", f"{node.url}/v1/transactions"
                )
            self.assertEqual(node.get("/v1/status")["mempool"], waiting)


if __name__ == "__main__":
    unittest.main()
