#!/usr/bin/env python3
"""Builds the programs of build_ir.py for WASI, as OUT/VARIANT/NAME.wasm, keeping files that are already there.

It needs Debian's wasi-libc and libclang-rt-19-dev-wasm32. OUT/wasm.txt lists the programs that can be built.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from build_ir import DRIVERS, PROGRAMS, Program, crate_root

VARIANTS = {"wasm": [], "wasm-simd": ["-msimd128"]}
# Lua's coroutines and errors need a real longjmp.
BUILDABLE = [program for program in PROGRAMS if program.name != "lua"]
EMULATED = ["signal", "mman", "process-clocks", "getpid"]
FLAGS = [
    "--target=wasm32-wasi",
    "-w",
    "-O2",
    "-mbulk-memory",
    "-mnontrapping-fptoint",
    "-Wl,--strip-debug,--stack-first,-z,stack-size=4194304",
    "-DSQLITE_TEMP_STORE=3",  # There is no file system.
    f"-I{DRIVERS}",
    f"-I{DRIVERS / 'wasi'}",
    *(f"-D_WASI_EMULATED_{name.upper().replace('-', '_')}" for name in EMULATED),
    *(f"-lwasi-emulated-{name}" for name in EMULATED),
]


def build(program: Program, flags: list[str], llvm: str, out: Path) -> None:
    with tempfile.TemporaryDirectory(dir=out.parent) as name:
        scratch = Path(name)
        folder = crate_root(program.crate, program.version, scratch) / program.folder if program.crate else DRIVERS
        sources = [path for pattern in program.sources.split() for path in sorted(folder.glob(pattern))]
        includes = [f"-I{folder / include}" for include in program.includes.split()]
        command = [f"clang-{llvm}", *includes, *FLAGS, *flags, *program.flags.split()]
        linked = scratch / "linked.wasm"
        subprocess.check_call([*command, *sources, DRIVERS / f"{program.name}.c", "-o", linked])
        linked.rename(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--programs", nargs="*", choices=[program.name for program in BUILDABLE])
    parser.add_argument("--llvm", default="19", help="the version of clang")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "wasm.txt").write_text("".join(f"{program.name}\n" for program in BUILDABLE))
    for variant in args.variants:
        (args.out / variant).mkdir(exist_ok=True)
        for program in BUILDABLE:
            path = args.out / variant / f"{program.name}.wasm"
            if (args.programs is None or program.name in args.programs) and not path.exists():
                build(program, VARIANTS[variant], args.llvm, path)


if __name__ == "__main__":
    main()
