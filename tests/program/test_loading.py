import copy
import json
import random
import struct
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch.ops import OPS
from anabranch.program.saved.container import read_file, write_file

FIXTURE = Path(__file__).with_name("version1.abp")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "program.abp")


def load_bytes(path, content):
    Path(path).write_bytes(content)
    return ab.load(path)


def forge(path, tasks, constants=(), **changes):
    """A file with a good checksum. Constant n is in slot "n"."""
    slots = {str(n): n for n in range(len(constants))}
    function = {"name": "f", "parameters": [], "streams": [{"tasks": tasks}], "constants": slots}
    description = {
        **{"signature": [], "inputs": [], "outputs": [], "generator": False, "kernels": []},
        **{"constants": list(constants), "functions": [function], **changes},
    }
    write_file(path, json.dumps(description).encode(), [np.full(64, 255, np.uint8)])
    return ab.load(path, {"given": abs}).options(processors=["numpy"])


def kernel(op, *inputs, **rest):
    return {"type": "Kernel", "op": op, "inputs": inputs, "outputs": ["y"], **rest}


def text(value):
    return {"type": "Plain", "value": value}


def known(name):
    return {"type": "Known", "name": name}


def collection(kind, *items):
    return {"type": "Collection", "kind": kind, "items": items}


def array(dtype, shape, offset=0, form="C"):
    return {"type": "Array", "dtype": dtype, "shape": shape, "offset": offset, "form": form}


def test_a_forged_file_that_keeps_the_rules_runs(path):
    tasks = [kernel("call", "0", "1"), kernel("str", "y"), {"type": "Return", "value": "y"}]
    assert forge(path, tasks, [known("ValueError"), text("fine")]).run_sync() == "fine"


def test_a_damaged_file_says_how(path):
    good = FIXTURE.read_bytes()
    for size in (0, 5, 40, 64, len(good) // 2, len(good) - 1):
        with pytest.raises(ab.ProgramError, match="is truncated"):
            load_bytes(path, good[:size])
    for at in (40, 100, len(good) - 1):
        with pytest.raises(ab.ProgramError, match="was altered"):
            load_bytes(path, good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    with pytest.raises(ab.ProgramError, match="was altered"):
        load_bytes(path, good + b"x")
    with pytest.raises(ab.ProgramError, match="newer format, version 2"):
        load_bytes(path, good[:8] + b"\2" + good[9:])
    with pytest.raises(ab.ProgramError, match="not an anabranch program"):
        load_bytes(path, b"\x93NUMPY" + good)
    with pytest.raises(ab.ProgramError, match="not a regular file"):
        ab.load(Path(path).parent)


def test_a_header_that_claims_too_much_allocates_nothing(path):
    good = FIXTURE.read_bytes()
    tracemalloc.start()
    with pytest.raises(ab.ProgramError, match="truncated"):
        load_bytes(path, good[:24] + struct.pack("<Q", 1 << 33) + good[32:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20


@pytest.mark.parametrize("op", [name for name, op in OPS.items() if not op.savable])
def test_no_op_that_can_reach_further_is_let_in(op, path):
    with pytest.raises(ab.ProgramError, match="a file may not"):
        forge(path, [kernel(op, "0", "1")], [text(""), text("__class__")])


def test_the_ops_of_a_file_open_nothing_and_name_no_special_attribute():
    risky = {
        *("eval", "exec", "compile", "open", "type", "vars", "getattr", "setattr", "call"),
        *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "frombuffer", "memmap"),
        *("save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "dumps", "ctypes"),
        *("as_strided", "ndarray", "setflags", "flags", "base", "data", "encode", "decode"),
        *("format_map", "vectorize", "frompyfunc", "apply_along_axis", "seterr", "seterrcall"),
    }
    names = [name for name, op in OPS.items() if op.savable]
    assert [n for n in names if "__" in n or n.lstrip("@").rpartition(".")[2] in risky] == []
    assert {".format", ".resize"}.isdisjoint(names)


@pytest.mark.parametrize(
    ("tasks", "constants"),
    [
        *(([], [known(name)]) for name in ("eval", "type", "getattr", "SystemExit", "np.void")),
        ([kernel("os.system")], []),
        ([kernel("np.add.at", "0", "0", "0")], [array("<i8", [1])]),
        ([kernel("call", "0")], [known("np.ndarray")]),
        ([kernel("call", "0", "1", "1")], [known("str"), text("idna")]),
        ([kernel("identity", "0"), kernel("call", "y")], [known("ValueError")]),
        ([kernel("call", "0", keywords=["obj"])], [known("ValueError")]),
        ([kernel("call", "0", outputs=["0"])], [known("ValueError")]),
        ([kernel("str", "0", "0")], [text("idna")]),
        ([kernel("enter_errstate", "0", type="Host")], [text("")]),
        ([kernel("neg", "0", source=["/some/where.py", 1])], [text("")]),
        ([kernel("neg", "0", source=["a.py", -1])], [text("")]),
        ([{"type": "LabelGoto", "label": "L"}], []),
        ([], [array("|O", [1])]),
        ([], [array("<f8,O", [1])]),
        ([], [array("<f8", [9])]),
        ([], [array("<f8", [1], offset=64)]),
        ([], [array("<f8", [0, 1 << 62, 1 << 62])]),
        ([], [array("<U1", [], form="scalar")]),
        ([], [collection("tuple", 0)]),
        ([], [collection("list"), collection("set", 0)]),
        ([], [text(""), *(collection("tuple", n) for n in range(100))]),
        ([], [text(""), *(collection("tuple", n, n) for n in range(60)), collection("set", 60)]),
        (
            [],
            [
                *({"type": "Integer", "hex": f"{n * sys.hash_info.modulus:x}"} for n in range(99)),
                collection("set", *range(99)),
            ],
        ),
    ],
)
def test_a_file_that_breaks_the_rules_is_refused(tasks, constants, path):
    with pytest.raises(ab.ProgramError, match="not a valid program"):
        forge(path, tasks, constants)


def test_a_kernel_cannot_stand_in_for_an_op_of_the_table(path):
    with pytest.raises(ab.ProgramError):
        forge(path, [kernel("getattr")], kernels=["getattr"])
    with pytest.raises(ab.ProgramError, match="name of a built-in op"):
        ab.load(path, {"getattr": abs})


def test_names_in_a_file_stay_data_when_it_runs(path):
    name = "x=print('ran'))\n__import__('os')#"
    tasks = [
        kernel("dict", "0", keywords=[name], outputs=[name]),
        {"type": "Return", "value": name},
    ]
    assert forge(path, tasks, [text(name)]).run_sync() == {name: name}


@pytest.mark.parametrize("dtype", [text("O"), known("np.object_"), text("T"), text("i8,O")])
def test_bytes_cannot_be_taken_for_pointers(dtype, path):
    program = forge(path, [kernel(".view", "0", "1")], [array("<i8", [8]), dtype])
    with pytest.raises(TypeError):
        program.run_sync()


def test_deep_nesting_is_refused(path):
    source = '["a.py",1,"f",' * 100_000 + "null" + "]" * 100_000
    description = read_file(str(FIXTURE))[0].replace(b'"tasks":[', b'"tasks":[@,', 1)
    task = f'{{"type":"Return","source":{source}}}'.encode()
    write_file(path, description.replace(b"[@,", b"[" + task + b","), [])
    with pytest.raises(ab.ProgramError, match="not a valid program"):
        ab.load(path)


def places(node):
    for key in range(len(node)) if isinstance(node, list) else list(node):
        yield node, key
        if isinstance(node[key], list | dict):
            yield from places(node[key])


def test_a_fuzzed_file_loads_or_raises_program_error(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    rng, outcomes = random.Random(0), []
    encoded, data = read_file(str(FIXTURE))
    odd = [None, True, -1, 0, 1, 1 << 70, 0.5, "", "\0", "call", "O", [], {}, [[]], [""]]
    for _ in range(1500):
        description = json.loads(encoded)
        everywhere = list(places(description))
        node, key = rng.choice(everywhere)
        alike = [n[k] for n, k in everywhere if type(n[k]) is type(node[key])]
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = copy.deepcopy(rng.choice(rng.choice([odd, alike, alike])))
        mutated = bytearray(json.dumps(description).encode())
        if rng.random() < 0.1:
            mutated[rng.randrange(len(mutated))] = rng.randrange(256)
        write_file(path, bytes(mutated), [data])
        try:
            program = ab.load(path)
        except ab.ProgramError:
            outcomes.append(False)
        else:
            outcomes.append(bool(str(program)))
    assert 100 < sum(outcomes) < 1400
