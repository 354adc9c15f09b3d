"""The cases of python.rs. Each launch stays running, so that the report lists them all with their stacks."""

import asyncio
import ctypes
import faulthandler
import functools
import json
import os
import sys
import threading
from ctypes import c_int, c_uint, c_void_p, pointer

import fake_cuda

if sys.argv[2:] == ["early"]:
    faulthandler.enable()
gpu = fake_cuda.Gpu()
never = c_int(0)


def launch(*_, really=True):
    if not really:
        return
    gpu.make_current()
    gpu.launch("wait_flag", pointer(never), c_uint(60000), c_int(0), c_void_p(), stream=gpu.stream())
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        frames.append([code.co_filename, getattr(code, "co_qualname", code.co_name), frame.f_lineno])
        frame = frame.f_back
    print(json.dumps(frames))


def execute(source, file, **names):
    names["launch"] = launch
    exec(compile(source, file, "exec"), names)  # noqa: S102 (the code objects are what is tested)
    return names


class Model:
    def __init__(self, really=True):
        launch(really=really)

    @property
    def weight(self):
        return launch(
            1,
            2,
        )

    def __getitem__(self, really):
        launch(really=really)

    def __enter__(self):
        launch()

    def __exit__(self, *_):
        launch()


def plain():
    def recurse(depth):
        return recurse(depth - 1) if depth else launch()

    with Model() as nothing:
        assert Model(really=False).weight is nothing
    try:
        raise ValueError
    except ValueError:
        launch()
    finally:
        recurse(0)
    recurse(100)

    class Body:
        launch()


def suspended():
    def inner():
        yield launch()
        try:
            yield
        except KeyError:
            yield launch()

    def outer():
        yield from inner()

    async def task():
        await asyncio.sleep(0)
        launch()

    async def tasks():
        await task()

    generator = outer()
    next(generator), next(generator), generator.throw(KeyError)
    asyncio.run(tasks())
    assert [launch() for _ in range(2)]
    assert {key: [launch() for _ in "a"] for key in "b"}
    any(launch() for _ in range(2))


def threads():
    for _ in range(3):
        thread = threading.Thread(target=lambda: launch())
        thread.start()
        thread.join()
    launch()


def from_c():
    sorted([1], key=lambda item: launch())
    functools.reduce(lambda a, b: list(map(launch, [a])), [1, 2])
    callback = ctypes.CFUNCTYPE(c_void_p, c_void_p)(lambda _: launch())
    callback(None)
    libc, thread = ctypes.CDLL(None), c_void_p()
    libc.pthread_create(ctypes.byref(thread), None, callback, None)
    libc.pthread_join(thread, None)


def specialise():
    def steps():
        for step in range(3000):
            yield launch(really=step == 2999)

    for step, _ in enumerate(steps()):
        Model(step == 2999)[step == 2999]


def hot():
    specialise()
    # In a free-threaded build, a second thread runs its own copy of the bytecode.
    thread = threading.Thread(target=specialise)
    thread.start()
    thread.join()


def spaced(lines):
    filler = "    x = x + 1\n" * lines
    execute(f"def f(x):\n    launch()\n{filler}" + "\n" * 700 + "    launch()\nf(0)", "long.py")


def long():
    spaced(1000)


def huge():
    spaced(10000)


def unicode():
    for name in ["größe", "模型", "𠀀"]:
        execute(f"def {name}():\n    launch()\n{name}()", f"/données/{name}/{name}.py")


def reused():
    for index in range(24):
        execute("\n" * index + f"def f{index % 3}():\n    launch()\nf{index % 3}()", f"cell{index % 2}.py").clear()


def lookalikes():
    for index in range(12):
        execute("def f():\n" + "\n" * index + "    launch()\n" + "    x = 1\n" * 9 + "f()", "cell.py").clear()
    for index in range(12):
        execute("launch()", f"/{index:02}/generated.py")


def crash(when):
    if when == "late":
        faulthandler.enable()
    ctypes.memset(8, 0, 1)  # crashes


def backward(library, faulty, between):
    engine = ctypes.CDLL(library)
    engine.start()
    source = "def run(error):\n    engine.run_backward(error)"
    run = execute(source, "/venv/site-packages/torch/autograd/graph.py", engine=engine)["run"]
    for step in range(4):
        gpu.launch("noop")
        run(700 if (step, faulty) == (3, "first") else 0)  # the first site
        if (step, faulty) != (3, "first"):
            if between:
                gpu.launch(between)
            run(700 if step == 3 else 0)  # the second site
    gpu.synchronize()


globals()[sys.argv[1]](*sys.argv[2:])
gpu.library.fakePoison(None, 719)
sys.stdout.flush()
os._exit(3 if gpu.function("cuCtxSynchronize")() else 0)
