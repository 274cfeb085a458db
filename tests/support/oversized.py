"""Models that are over each limit of docs/models.md, and the words of the refusal. Each writes into a folder that has
a config."""

from support.checkpoints import LLAMA, write_header, write_json, write_tensors

EMPTY = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
INDEX = "model.safetensors.index.json"
CROWDED = b'{"a":[' + b'{"a":1},' * 149_000 + b"1]}"  # just within the limit


def header(text):
    return lambda folder: write_header(folder / "model.safetensors", text(), 0)


def tensors(name, count):
    return header(lambda: b"{" + b",".join(b'"%s":%s' % (name % n, EMPTY) for n in range(count)) + b"}")


def files(names, content=bytes, size=None):
    def write(folder):
        for name in names.split():
            with (folder / name).open("wb") as file:
                file.write(content())
                file.truncate(size)
        return folder / name

    return write


def shards(folder):
    for number in range(10_001):
        write_tensors(folder / f"{number}.safetensors", {})
    write_json(folder / INDEX, {"weight_map": {str(n): f"{n}.safetensors" for n in range(10_001)}})


def nested_graphs():
    message = b""
    for tag in b"\x32\x2a\x0a" * 30 + b"\x3a":  # a graph in an attribute of a node of a graph
        message = bytes([tag, len(message) & 127 | 128, len(message) >> 7]) + message
    return message


def description(folder):
    rows = [{"layers": "0-4095," * 1000 + "1", "tensors": 1}]
    write_json(folder / "saved.json", {"servemem_model": 1, "id": "a", "weights": rows})


# By name: what writes it, the file to open ("" for the folder), and the cause that the message names.
CASES = {
    "header size": (files("model.safetensors", lambda: (100_000_001).to_bytes(8, "little"), 1 << 30), "", "100000000"),
    "header entry": (header(lambda: b'{"__metadata__":{"a":"' + b"\\n" * 49_000_000), "", "32.00 MiB"),
    "header nesting": (header(lambda: b'{"a":{"x":' + b"[" * 100_000), "", "64 levels"),
    "tensor name": (tensors(b"a" * 4096 + b"%d", 1), "", "4096 bytes"),
    "tensor rank": (header(lambda: b'{"a":{"shape":[' + b"1," * 40), "", "32 dimensions"),
    "tensors": (tensors(b"a.%d", 1_000_001), "", "1000000 tensors"),
    "kinds of tensor": (tensors(b"a%d", 20_001), "", "20000 kinds"),
    "kinds times layers": (tensors(b"a%d.4000", 200), "", "500000"),
    "index size": (files(INDEX, size=200_000_001), "", "200000000"),
    "index entry": (files(INDEX, lambda: b'{"metadata":[' + b"1," * 20_000_000), "", "32.00 MiB"),
    "shards": (shards, "", "10000 shards"),
    "config size": (files("config.json", size=1 << 40), "", "16.00 MiB"),
    "config nesting": (files("config.json", lambda: b"[" * 100_000), "", "nesting"),
    "config values": (files("config.json", lambda: b"[" + b"1," * 600_001), "", "600000"),
    "configs' objects": (files("config.json processor_config.json modules.json", lambda: CROWDED), "", "150000"),
    "configs' size": (files("config.json quant_config.json modules.json", size=12 << 20), "", "together"),
    "layers": (lambda folder: write_json(folder / "config.json", LLAMA | {"num_hidden_layers": 4097}), "", "4096"),
    "description rows": (description, "saved.json", "weights"),
    "ONNX graph": (files("model.onnx", lambda: b"\x08\x01" * 17_000_000), "model.onnx", "32.00 MiB"),
    "ONNX nesting": (files("model.onnx", nested_graphs), "model.onnx", "nested"),
}


def write_case(name, folder):
    """The words of a command that must refuse it."""
    write, file, _ = CASES[name]
    write_json(folder / "config.json", LLAMA)
    write(folder)
    return ["inspect", folder / file] if file.endswith(".onnx") else ["plan", folder / file, "--gpu", "h200"]
