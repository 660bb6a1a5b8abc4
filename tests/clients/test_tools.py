"""The modes of redis-cli, and redis-benchmark."""

import re
import subprocess

from harness import example, program, read_until, spawn


def test_pipe(node):
    report = node.cli("--pipe", stdin="NEXTID order\r\n" * 10_000 + "NEXTIDS order 5\r\n")
    assert report[-1] == "errors: 0, replies: 10001"
    assert node.cli("NEXTID", "order") == ["10006"]


def test_scan(node):
    tags = [f"tag{number:02}" for number in range(50)]
    node.cli("--pipe", stdin="".join(f"TAG CREATE {tag}\r\n" for tag in tags))
    assert sorted(node.cli("--scan")) == tags
    assert sorted(node.cli("--scan", "--pattern", "tag0*")) == tags[:10]


def test_stat(node):
    node.cli(stdin="NEXTID order\nNEXTID user\n")
    command = ["stdbuf", "--output=L", *node.redis_cli, "--stat"]
    with spawn(command, env=node.env, stdout=subprocess.PIPE) as stat:
        row = read_until(stat.stdout, r"^\d.*")[0]
    # keys, memory, clients, blocked, requests (change), connections
    assert re.fullmatch(r"2 +[\d.]+[BKMG] +[1-9]\d* +0 +[1-9]\d* \(\+0\) +[1-9]\d* *", row)


def test_help(node):
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(node.cli("help", "nextid")))
    assert "NEXTID tag [AS INT|STRING] [WITHTOKEN]" in text
    assert "summary: Returns the tag's next ID." in text


def test_benchmark_example(node, tmp_path, password):
    language, code = example("redis-benchmark")
    if password:
        code = code.replace("redis-benchmark", f"redis-benchmark -a {password}")
    node.run(program(tmp_path, language, code, node))
    assert node.cli("GET", "bench") == ["16000"]


def test_benchmark_of_incr(node, password):
    auth = ["-a", password] if password else []
    node.run(["redis-benchmark", "-p", node.port, *auth, "-q", "-n", "1000", "-t", "incr"])
    assert node.cli("GET", "counter:__rand_int__") == ["1000"]
