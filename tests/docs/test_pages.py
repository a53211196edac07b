"""Runs the examples of the manual, as pages.py describes."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pages import PAGES, ROOT, Block, blocks_of, examples, name_of
from samples import LOAD_X, write_samples

PROGRAMS = Path(os.environ["SHARDEX_PROGRAM"]).parent
MPIRUN = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n", "4"]
ENVIRONMENT = os.environ | {
    "PATH": f"{PROGRAMS}:{Path(sys.executable).parent}:{os.environ['PATH']}",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
SHELL = ("sh", "console", "json")
SERVE = re.compile(r"^(shardex serve [^&\n]*)&?$", re.M)
NEEDS = ("a cluster", "a GPU", "a download", "an install", "minutes")


def execute(command: list[str], folder: Path, stdin: str = "") -> tuple[int, str]:
    done = subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
        check=False,
    )
    return done.returncode, done.stdout


def succeed(where: object, command: list[str], folder: Path, stdin: str = "") -> str:
    status, output = execute(command, folder, stdin)
    assert status == 0, f"{where} failed:\n{output}"
    return output


def assert_prints(block: Block, expected: str | None, output: str) -> None:
    if expected is not None:
        pattern = ".*".join(map(re.escape, expected.strip().split("...")))
        assert re.fullmatch(pattern, output.strip(), re.S), f"{block} printed:\n{output}"


class Shell:
    """Runs the blocks of one page in its folder. `servers` ends what they leave running."""

    def __init__(self, folder: Path, servers: contextlib.ExitStack) -> None:
        self.folder, self.servers = folder, servers
        write_samples(folder, PROGRAMS)
        self.reserved = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
        (folder / "port").write_text(str(self.reserved.getsockname()[1]))

    def with_port(self, text: str) -> str:
        return text.replace(":7450", ":" + (self.folder / "port").read_text())

    def serve(self, command: str) -> None:
        self.reserved.close()
        log = self.folder / "server.log"
        with log.open("w") as file:
            server = subprocess.Popen(
                ["bash", "-c", f"exec {command}"],
                cwd=self.folder,
                env=ENVIRONMENT,
                stdout=file,
                stderr=file,
            )
        self.servers.callback(server.wait, 30)
        self.servers.callback(server.send_signal, signal.SIGTERM)
        deadline = time.monotonic() + 60
        while not re.search(r"127\.0\.0\.1:\d+$", log.read_text(), re.M):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    def run_script(self, block: Block, script: str) -> str:
        output = ""
        for number, part in enumerate(SERVE.split(self.with_port(script))):
            command = ["bash", "-e", "-o", "pipefail", "-c", part]
            if number % 2 == 1:
                self.serve(part)
            else:
                output += succeed(block, command, self.folder)
        return output

    def run_json(self, block: Block) -> str:
        if '"match"' in block.code:
            rules = json.loads(block.code)
            text = json.dumps(rules if isinstance(rules, list) else [rules])
            split = ["shardex", "checkpoint", "split", "fused", "out", "--ranks", "4", "--dry-run"]
            return succeed(block, [*split, "--rules", text], self.folder)
        requests = LOAD_X + block.given + block.code
        replies = succeed(block, [*MPIRUN, "shardex", "run", "-"], self.folder, requests)
        return "".join(replies.splitlines(keepends=True)[1 + block.given.count("\n") :])

    def run(self, block: Block) -> None:
        if block.language == "json":
            return assert_prints(block, block.output, self.run_json(block))
        if block.language == "sh":
            output = self.run_script(block, block.given + block.code)
            return assert_prints(block, block.output, output)
        before, *session = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block.code, flags=re.M)
        assert not before, f"{block}: expected a command after '$ '"
        self.run_script(block, block.given)
        for command, expected in zip(session[::2], session[1::2], strict=True):
            output = self.run_script(block, command)
            assert_prints(block, self.with_port(expected), output)
        return None


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def shells(top):
    with contextlib.ExitStack() as servers:
        yield {page: Shell(top / name_of(page), servers) for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_run_or_says_why_not(page):
    blocks = blocks_of(page)
    fences = len(re.findall(r"^ *(?:```|~~~)", page.read_text(), re.M))
    assert fences == 2 * sum(1 + (block.output is not None) for block in blocks)
    for block in blocks:
        if block.note == "from":
            source = iter(line.strip() for line in (ROOT / block.detail).read_text().splitlines())
            for line in map(str.strip, block.code.splitlines()):
                assert line in ("", "...") or line in source, f"{block}: {line}"
        elif block.note == "not run" and block.detail.startswith("tested by "):
            assert (ROOT / block.detail.removeprefix("tested by ")).exists(), str(block)
        elif block.note == "not run":
            assert block.detail.removeprefix("needs ").startswith(NEEDS), str(block)
        else:
            assert block.language in (*SHELL, "cpp", "python", "text"), str(block)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\(([^:#)]*)(?:#([^)]*))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_requests(page, shells):
    for block in examples(page, *SHELL):
        shells[page].run(block)


@pytest.mark.parametrize(
    ("language", "program"),
    [
        ("cpp", [os.environ["SHARDEX_DOC_EXAMPLES"]]),
        ("python", [sys.executable, "-B", str(Path(__file__).with_name("run_python.py"))]),
    ],
    ids=["cpp", "python"],
)
def test_code(language, program, top, shells):
    succeed(language, [*MPIRUN, *program], top)
    for page in PAGES:
        for block in examples(page, language):
            files = sorted(shells[page].folder.glob(f"printed.{block.line}.*"))
            assert files, f"{block} did not run"
            assert_prints(block, block.output, "".join(file.read_text() for file in files))
