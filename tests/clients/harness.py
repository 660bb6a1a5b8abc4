"""Child processes, nextid nodes, and the examples of docs/clients.md."""

import os
import re
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

PAGE = Path(__file__).parents[2] / "docs" / "clients.md"
TIMEOUT = 120

# By the language of a code block: the file's suffix, and the command that runs it.
LANGUAGES = {
    "go": (".go", ["go", "run"]),
    "js": (".mjs", ["node"]),
    "php": (".php", ["php"]),
    "python": (".py", [sys.executable]),
    "sh": (".sh", ["bash", "-e"]),
}


@contextmanager
def spawn(command, **options):
    """A child that is killed after the block, or at the timeout, so no read of it can hang."""
    with Popen(command, text=True, **options) as child:
        watchdog = threading.Timer(TIMEOUT, child.kill)
        watchdog.start()
        try:
            yield child
        finally:
            watchdog.cancel()
            child.kill()


def read_until(stream, pattern):
    """The match in the first line that has one."""
    seen = ""
    for line in stream:
        if match := re.search(pattern, line):
            return match
        seen += line
    raise AssertionError(f"the output ended without {pattern!r}:\n{seen}")


class Node:
    """A running server, and the way to run clients against it."""

    def __init__(self, process, env):
        self.process = process
        self.env = env
        self.port = read_until(process.stderr, r"listening address=127\.0\.0\.1:(\d+)")[1]
        self.redis_cli = ["redis-cli", "-p", self.port]
        read_until(process.stderr, "serving")

    def run(self, command, stdin=""):
        """The lines that a client prints. It must succeed, with nothing on stderr."""
        with spawn(command, env=self.env, stdin=PIPE, stdout=PIPE, stderr=PIPE) as client:
            output, errors = client.communicate(stdin)
        assert (client.returncode, errors) == (0, ""), output + errors
        return output.splitlines()

    def cli(self, *args, stdin=""):
        return self.run([*self.redis_cli, *args], stdin)


@contextmanager
def serve(nextid, folder, password, config=""):
    """A node on a free port, with a new store in `folder`, whatever `config` says of those."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("NEXTID_", "REDISCLI_"))}
    if password:
        env |= {"NEXTID_PASSWORD": password, "REDISCLI_AUTH": password}
    file = folder / "nextid.toml"
    file.write_text(config)
    flags = ["--config", file, "--store", folder / "store", "--listen", "127.0.0.1:0"]
    with spawn([nextid, *flags], env=env, stderr=PIPE) as process:
        yield Node(process, env)


def example(heading):
    """The language and the code of the first block under a heading of the page."""
    block = rf"^#+ {re.escape(heading)}\n(?:[^#`\n].*\n|`[^`].*\n|\n)*```(\w+)\n((?s:.*?))^```"
    match = re.search(block, PAGE.read_text(), re.MULTILINE)
    assert match, f"{PAGE} has no example under {heading!r}"
    return match.groups()


def program(folder, language, code, *nodes):
    """Saves code with the nodes' ports in place of 6390 and 6391. Returns the command to run it."""
    ports = {str(6390 + index): node.port for index, node in enumerate(nodes)}
    assert all(port in code for port in ports), "the code must name each node's port"
    suffix, command = LANGUAGES[language]
    file = folder / f"example{suffix}"
    file.write_text(re.sub(r"\b639\d\b", lambda port: ports[port[0]], code))
    return [*command, file]
