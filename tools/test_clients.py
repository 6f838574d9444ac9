"""The programs that are used with a node: requests, nginx, Prometheus and systemd's checker."""

import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

import requests

from local_node import ROOT, TING, LocalNode, eventually, free_port

BINARY = {"Content-Type": "application/octet-stream"}


class ClientsTest(unittest.TestCase):
    def setUp(self):
        self.node = self.enterContext(LocalNode())

    def write(self, name, text):
        path = self.node.scratch / name
        path.write_text(text)
        return path

    def serve(self, *command):
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self.addCleanup(server.wait)
        self.addCleanup(server.terminate)

    def use_rest(self, url):
        node, session = self.node, self.enterContext(requests.Session())
        value = bytes(range(256)) * 12_000
        put = b"\x01\x01\0\0\0a" + len(value).to_bytes(4, "little") + value
        for body in (put, iter([put[:1000], put[1000:]])):
            reply = session.post(f"{url}/v1/programs/kv/query", data=body, headers=BINARY)
            self.assertEqual(reply.json()["receipt"]["status"], 0)
        sent = session.post(f"{url}/v1/transactions", json={"program": "kv", "input": put.hex()})
        self.assertEqual(sent.status_code, 200, sent.text)

        waiting = {"after": session.get(f"{url}/v1/status").json()["tip"], "wait": 100}
        with ThreadPoolExecutor() as pool:
            feed = pool.submit(requests.get, f"{url}/v1/feed", waiting)
            tip = node.ting("mine", 1)["tip"]
            self.assertEqual(feed.result().json()["items"][0]["block"], tip)
        self.assertEqual(session.get(f"{url}/v1/programs/kv/records/61/raw").content, value)
        self.assertIn("<title>Ting", session.get(url).text)
        self.assertIn("no block", session.get(f"{url}/v1/blocks/9").json()["error"])
        foreign = {"Origin": "https://site.example"}
        self.assertEqual(session.post(f"{url}/v1/blocks", headers=foreign).status_code, 403)

    def test_requests(self):
        self.use_rest(self.node.url)

    def test_nginx_with_the_shipped_site(self):
        address, scratch = f"127.0.0.1:{free_port()}", self.node.scratch
        site = (ROOT / "tools/nginx.conf").read_text()
        site = site.replace("127.0.0.1:7341", self.node.address)
        site = site.replace("listen 80", f"listen {address}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {scratch}/{kind};" for kind in kinds)
        main = f"daemon off; master_process off; pid {scratch}/pid; events {{}}"
        config = self.write("nginx.conf", f"{main} http {{ access_log off; {paths}\n{site} }}")
        self.serve("nginx", "-e", "stderr", "-c", config)
        eventually("nginx listens", lambda: requests.get(f"http://{address}/healthz").ok)
        self.use_rest(f"http://{address}")
        self.assertEqual(requests.get(f"http://{address}/metrics").status_code, 403)

    def test_promtool_accepts_the_metrics(self):
        self.node.ting("mine", 3)
        metrics = self.node.raw("/metrics")
        self.assertIn(b"\nting_height 3", metrics)
        subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)

    def test_prometheus_scrapes_them(self):
        self.node.ting("mine", 3)
        address = f"127.0.0.1:{free_port()}"
        job = f"job_name: ting, static_configs: [{{targets: ['{self.node.address}']}}]"
        config = self.write("prometheus.yml", f"scrape_configs: [{{{job}, scrape_interval: 1s}}]")
        self.serve(
            "prometheus",
            f"--config.file={config}",
            f"--web.listen-address={address}",
            f"--storage.tsdb.path={self.node.scratch}/tsdb",
        )

        def height():
            reply = requests.get(f"http://{address}/api/v1/query", {"query": "ting_height"})
            return reply.ok and reply.json()["data"]["result"]

        self.assertEqual(eventually("Prometheus has scraped", height)[0]["value"][1], "3")

    def test_systemd_accepts_the_unit_and_rates_it_hardened(self):
        unit = (ROOT / "tools/ting.service").read_text().replace("/usr/local/bin/ting", TING)
        path = self.write("ting.service", unit)
        verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True)
        self.assertEqual((verified.returncode, verified.stderr), (0, b""))
        # An exposure of 1.5, on a scale from 0 to 10.
        security = ["systemd-analyze", "security", "--offline=true", "--threshold=15", path]
        subprocess.run(security, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    unittest.main()
