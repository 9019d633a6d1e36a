"""The file format as docs/saving.md gives it, written without nearkin, for making odd files."""

import json
import struct

import numpy as np
import xxhash

FORMAT = 3


def take_apart(data):
    """Return a file's header and its arrays."""
    at = 40 + struct.unpack_from("<Q", data, 24)[0]
    header, arrays = json.loads(data[40:at]), []
    for entry in header.pop("arrays"):
        array = np.frombuffer(data, entry["dtype"], int(np.prod(entry["shape"])), at)
        arrays.append(array.reshape(entry["shape"]).copy())
        at += -(-array.nbytes // 64) * 64
    return header, arrays


def put_together(header, arrays, version=FORMAT, **lies):
    """Return a small file whose checksums are right. `lies` replace facts of the first array."""
    table = [
        {
            "dtype": array.dtype.str,
            "shape": array.shape,
            "checksums": [xxhash.xxh3_64_hexdigest(array.tobytes())] * (array.size > 0),
        }
        for array in arrays
    ]
    table[0] |= lies
    text = json.dumps({**header, "arrays": table}).encode()
    text += b" " * (-(40 + len(text)) % 64)
    body = b"".join(array.tobytes() + bytes(-array.nbytes % 64) for array in arrays)
    fields = b"\x89NEARKIN" + struct.pack("<QQQ", version, 40 + len(text) + len(body), len(text))
    return fields + struct.pack("<Q", xxhash.xxh3_64_intdigest(fields + text)) + text + body


def slots(node):
    """Yield (container, key) for every value in a tree."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def records(node):
    """Yield [name, fields] for every record in a tree, with its layout after if it has one."""
    return (holder[key] for holder, key in slots(node) if key == "record")


def indexes(node):
    """Yield the body of every index in a tree, except those inside another."""
    if isinstance(node, dict) and node.keys() == {"index"}:
        yield node["index"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from indexes(child)


def files_of(path):
    """Return a model's file or, if it is sharded, all those in its folder."""
    return sorted(path.iterdir()) if path.is_dir() else [path]
