"""The schema and the kept files stay as released, and those use every request, verb and flag.

`python test_formats.py` prints the schema, for the folder of a new release.
"""

import json
import os
import re
import subprocess
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

HERE = Path(__file__).parent
PROTO = HERE.parents[1] / "proto"


def schema():
    """A line for each field, value and method, with all that readers and writers rely on."""
    command = ["protoc", f"-I{PROTO}", "-o/dev/stdout", *PROTO.glob("shardex/v1/*.proto")]
    files = FileDescriptorSet.FromString(subprocess.check_output(command)).file
    lines = set()

    def add(scope, messages, enums):
        for enum in enums:
            lines.update(f"{scope}.{enum.name}.{item.name} = {item.number}" for item in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            for field in message.field:
                kind = field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
                if field.label == field.LABEL_REPEATED:
                    kind = f"repeated {kind}"
                if field.HasField("oneof_index"):
                    kind += f" in {message.oneof_decl[field.oneof_index].name}"
                lines.add(f"{name}.{field.name} = {field.number}: {kind}")
            add(name, message.nested_type, message.enum_type)

    for file in files:
        add(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for call in service.method:
                takes = "stream " * call.client_streaming + call.input_type[1:]
                gives = "stream " * call.server_streaming + call.output_type[1:]
                lines.add(f"{file.package}.{service.name}.{call.name}({takes}): {gives}")
    return lines


def kept(pattern):
    paths = list(HERE.glob(f"*/{pattern}"))
    assert paths
    return "".join(path.read_text() for path in paths)


def test_no_kept_file_was_edited():
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=HERE, check=True)


def test_the_schema_only_grows():
    assert set(kept("schema.txt").splitlines()) - schema() == set()


def test_kept_requests_use_every_field():
    requests = map(json.loads, kept("program/requests.jsonl").splitlines())
    used = {(verb, field) for request in requests for verb in request for field in request[verb]}
    fields = re.findall(r"^shardex\.v1\.Request\.(\w+)\.(\w+) =", "\n".join(schema()), re.M)
    assert {(verb.lower(), field) for verb, field in fields} - used == set()


def words_of(*verb):
    text = subprocess.check_output([os.environ["SHARDEX_PROGRAM"], *verb, "--help"], text=True)
    options = " ".join(re.findall(r"^  (-\S+)", text, re.M))
    words = set(re.findall(r"--[\w-]+", options))
    for name in re.findall(r"^  (\w+)", text.partition("Subcommands:")[2].split("\n\n")[0], re.M):
        words |= {name, *words_of(*verb, name)}
    return words


def test_kept_commands_use_every_verb_and_flag():
    words = words_of()
    assert {"split", "--no-sync"} <= words
    assert words - set(re.findall(r"[\w-]+", kept("program/*.sh") + kept("*.py"))) == set()


if __name__ == "__main__":
    print(*sorted(schema()), sep="\n")
