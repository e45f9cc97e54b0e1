"""Mixes calls on a file with stores through a mapping of it, and compares both with a model."""
import mmap
import os
import random


def mix(name: str, rng: random.Random) -> None:
    fd = os.open(name, os.O_RDWR | os.O_CREAT)
    os.pwrite(fd, b"x" * 5000, 0)
    model = bytearray(os.pread(fd, 1 << 20, 0))
    view = mmap.mmap(fd, len(model))
    for step in range(300):
        edge = rng.choice([0, 4096, 8192, len(model), rng.randrange(len(model))])
        at = max(0, edge + rng.choice([-1, 0, 0, 1]))
        data = rng.randbytes(rng.choice([0, 1, 7, 4096, 5000]))
        reach = min(len(view), len(model))
        op = rng.choice(["read", "write", "load", "store", "truncate", "flush", "remap"])
        if op == "read":
            assert os.pread(fd, len(data), at) == model[at:at + len(data)], (name, step)
        elif op == "write":
            os.pwrite(fd, data, at)
            if data:
                model.extend(bytes(max(0, at - len(model))))
                model[at:at + len(data)] = data
        elif op == "load":
            assert view[:reach] == model[:reach], (name, step)
        elif op == "store":
            data = data[:max(0, reach - at)]
            view[at:at + len(data)] = model[at:at + len(data)] = data
        elif op == "truncate":
            os.ftruncate(fd, at + 1)
            model = model[:at + 1].ljust(at + 1, b"\0")
        elif op == "flush":
            view.flush()
        else:
            view.close()
            view = mmap.mmap(fd, len(model))
    view.close()
    os.close(fd)
    with open(name, "rb") as file:
        assert file.read() == model, name


for seed in range(12):
    mix("old" if seed % 2 == 0 else f"new{seed}", random.Random(seed))
print("the same")
