"""Child processes, nextid nodes, and the examples of the manual."""

import os
import re
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

DOCS = Path(__file__).parents[2] / "docs"
TIMEOUT = 120

# By the language of a code block: the file's suffix, and the command that runs it.
LANGUAGES = {
    "go": (".go", ["go", "run"]),
    "js": (".mjs", ["node"]),
    "php": (".php", ["php"]),
    "python": (".py", [sys.executable]),
    "ruby": (".rb", ["ruby"]),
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
def free_port():
    """A port for a node to listen on. It stays bound, so that the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield str(holder.getsockname()[1])


@contextmanager
def serve(nextid, folder, password, config="", port="0", store=None, listen=()):
    """A node on `port` and `listen`, with `store` or a new one, whatever `config` says of those."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("NEXTID_", "REDISCLI_"))}
    if password:
        env |= {"NEXTID_PASSWORD": password, "REDISCLI_AUTH": password}
    file = folder / "nextid.toml"
    file.write_text(config)
    flags = ["--config", file, "--store", store or folder / "store"]
    for address in [f"127.0.0.1:{port}", *listen]:
        flags += ["--listen", address]
    with spawn([nextid, *flags], env=env, stderr=PIPE) as process:
        yield Node(process, env)


def example(heading, page="clients.md"):
    """The language and the code of the first block under a heading of a page."""
    block = rf"^#+ {re.escape(heading)}\n(?:[^#`\n].*\n|`[^`].*\n|\n)*```(\w+)\n((?s:.*?))^```"
    match = re.search(block, (DOCS / page).read_text(), re.MULTILINE)
    assert match, f"{page} has no example under {heading!r}"
    return match.groups()


def with_ports(text, ports):
    """An example with `ports` in place of 6390, 6391 and so on."""
    real = {str(6390 + index): port for index, port in enumerate(ports)}
    assert all(port in text for port in real), "the example must name each node's port"
    return re.sub(r"\b639\d\b", lambda port: real[port[0]], text)


def program(folder, language, code, *nodes):
    """Saves code with the nodes' ports in it. Returns the command to run it."""
    suffix, command = LANGUAGES[language]
    file = folder / f"example{suffix}"
    file.write_text(with_ports(code, [node.port for node in nodes]))
    return [*command, file]
