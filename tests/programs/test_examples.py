"""The examples do what the guide says, and the guide's code is theirs."""

import re
import signal

from support import BIN, SOURCE, ProgramTest, main

LINKS = ("shm", "tcp")


def unindented(code: str) -> str:
    return "\n".join(line.strip() for line in code.splitlines())


class Examples(ProgramTest):
    def check_quotes(self, page: str, language: str) -> None:
        sources = [unindented(path.read_text()) for path in (SOURCE / "examples").glob(f"*.{language}")]
        quotes = re.findall(rf"```{language}\n(.*?)```", (SOURCE / "docs" / page).read_text(), re.DOTALL)
        self.assertTrue(quotes)
        for quote in quotes:
            self.assertTrue(any(unindented(quote) in source for source in sources), f"in no example:\n{quote}")

    def test_the_guide_quotes_the_examples(self) -> None:
        self.check_quotes("guide.md", "cpp")

    def test_the_c_page_quotes_the_examples(self) -> None:
        self.check_quotes("c.md", "c")

    def test_hello(self) -> None:
        self.check_hello(BIN / "hello")

    def test_hello_in_c_talks_to_itself_and_to_cxx_each_way(self) -> None:
        for server, client in (("hello_c", "hello_c"), ("hello_c", "hello"), ("hello", "hello_c")):
            with self.subTest(server=server, client=client):
                self.check_hello(BIN / server, BIN / client)

    def test_hello_in_c_reports_a_failure(self) -> None:
        self.assertRegex(self.finish(self.start(BIN / "hello_c", "nonsense"), status=1),
                         r"^not an address: [^\n]*host:port: invalid argument\n$")

    def test_tour_in_c(self) -> None:
        self.assertEqual(self.output(BIN / "tour_c").splitlines(), [
            "of any length, with 42", "receive from any peer: its timeout ran out", "called back"])

    def test_tour(self) -> None:
        self.assertEqual(self.output(BIN / "tour").splitlines(), [
            "8000 bytes", "of any length", "nothing came", "4 bytes of header, 8 of payload",
            "the table holds 3 and 4", "through either"])

    def test_the_rpc_server_outlives_its_clients(self) -> None:
        server = self.start(BIN / "rpc")
        address = self.line(server)
        waiting = []
        for link in LINKS * 2:
            client = self.start(BIN / "rpc", address, WEFT_LINKS=link)
            print("first", file=client.stdin, flush=True)
            self.assertEqual(self.line(client), "FIRST")
            waiting.append(client)
        for client in waiting[:2]:
            client.kill()
            self.assertEqual(self.line(server), "a client failed")
        self.assertEqual(self.finish(waiting[2], given=f"\n{'x' * 100_000}\nlast\n"), f"\n{'X' * 1024}\nLAST\n")
        self.assertEqual(self.line(server), "a client left")
        server.terminate()
        self.finish(server)
        self.assertIn("closed", self.finish(waiting[3], status=1, given="too late\n"))

    def test_blocks(self) -> None:
        for link in LINKS:
            taker = self.start(BIN / "blocks")
            self.output(BIN / "blocks", self.line(taker), WEFT_LINKS=link)
            self.assertEqual(self.finish(taker), f"10000 blocks arrived intact over {link}\n")

    def test_the_cache_reclaims_a_slot_only_when_its_client_can_no_longer_write(self) -> None:
        cache = BIN / "kv_cache"
        server = self.start(cache, "127.0.0.1:0", "serve")
        address = f"127.0.0.1:{self.line(server)}"
        for link, other in zip(LINKS, reversed(LINKS)):
            self.assertEqual(self.output(cache, address, "store", link, WEFT_LINKS=link), "ok\n")
            self.assertEqual(self.output(cache, address, "load", link, WEFT_LINKS=other), "ok\n")
        self.assertEqual(self.output(cache, address, "load", "absent"), "refused\n")
        stalled = {link: self.start(cache, address, "stall", "late", WEFT_LINKS=link) for link in LINKS}
        for client in stalled.values():
            self.assertEqual(self.line(client), "stalling")
            client.send_signal(signal.SIGSTOP)
        # Both leases run out. The client that has a mapping keeps its slot for as long as it is stopped.
        self.assertEqual(self.line(server), "reclaimed 1")
        self.assertEqual(self.output(cache, address, "store", "third"), "ok\n")
        self.assertEqual(self.output(cache, address, "store", "fourth"), "refused\n")
        stalled["shm"].kill()
        self.assertEqual(self.line(server), "reclaimed 1")
        self.assertEqual(self.output(cache, address, "store", "fourth"), "ok\n")
        for name in (*LINKS, "third", "fourth"):
            self.assertEqual(self.output(cache, address, "load", name), "ok\n")
        stalled["tcp"].kill()
        server.terminate()
        self.assertIn(f"{3 * 256 * 1024} bytes written by frames", self.finish(server))

    def test_counter_over_both_links_at_once(self) -> None:
        host = self.start(BIN / "counter")
        address = self.line(host)
        for member in [self.start(BIN / "counter", address, WEFT_LINKS=link) for link in ("shm", "tcp", "tcp")]:
            self.finish(member)
        self.assertEqual(self.finish(host), "counter 600, balance 6000\n")


if __name__ == "__main__":
    main()
