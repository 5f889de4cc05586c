"""Compiles and runs a WASI command with Wasmtime on one thread.

The command's output is followed by a line with two CPU times in milliseconds: compiling, and running.
"""

import importlib
import sys
import time
from pathlib import Path


def main(path: str, *arguments: str) -> None:
    # The benchmark installs it for this script alone, so it is not there to be type-checked.
    wasmtime = importlib.import_module("wasmtime")
    config = wasmtime.Config()
    config.parallel_compilation = False
    engine, wasi, binary = wasmtime.Engine(config), wasmtime.WasiConfig(), Path(path).read_bytes()
    wasi.argv = [path, *arguments]
    wasi.inherit_stdout()
    store, linker = wasmtime.Store(engine), wasmtime.Linker(engine)
    store.set_wasi(wasi)
    linker.define_wasi()

    start = time.process_time()
    instance = linker.instantiate(store, wasmtime.Module(engine, binary))
    compiled = time.process_time()
    instance.exports(store)["_start"](store)
    print(1e3 * (compiled - start), 1e3 * (time.process_time() - compiled))


if __name__ == "__main__":
    main(*sys.argv[1:])
