#!/usr/bin/env python3
"""Compares Tiedown with LLVM on random C programs from csmith.

Each seed's program is turned into IR at one of clang's optimisation levels, built by LLVM and by each of Tiedown's
tiers with all checks on, and run. The IR of a program that disagrees is kept. Exits 1 if any does.
"""

import argparse
import collections
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HEXAGON = Path(__file__).resolve().parent.parent / "hexagon"
AARCH64 = HEXAGON.parent / "aarch64"
RAW = ["-O2", "-Xclang", "-disable-llvm-passes"]
LEVELS = [["-O0"], ["-O1"], ["-O2"], ["-O3"], ["-Os"], RAW, RAW]
TIERS = ["0", "2", "3"]
STRESS = [[], ["--few-registers"], ["--duplicate-every-tail"]]
# In processor time, so that a busy machine changes nothing.
REFERENCE_SECONDS = 1
PATIENCE_SECONDS = 60

Command = list[str | Path]


def output(command: Command, folder: Path, seconds: int = PATIENCE_SECONDS) -> bytes:
    limited: Command = ["prlimit", f"--cpu={seconds}", "--core=0", *command]
    return subprocess.run(limited, cwd=folder, check=True, capture_output=True).stdout


def link_and_run(target: str, folder: Path, seconds: int = PATIENCE_SECONDS) -> bytes:
    if target == "hexagon":
        output(["ld.lld-19", "-static", "program.o", "runtime.o", "-o", "program"], folder)
        return output([os.environ.get("QEMU_HEXAGON", "qemu-hexagon"), "./program"], folder, seconds)
    if target == "aarch64":
        output([AARCH64 / "cc", "program.o", "-o", "program"], folder)
        return output([AARCH64 / "run", "./program"], folder, seconds)
    output(["cc", "program.o", "-o", "program"], folder)
    return output(["./program"], folder, seconds)


def judge(seed: int, args: argparse.Namespace, folder: Path) -> str:
    """What became of one seed: `agreed`, `unfinished by LLVM`, or what went wrong."""
    level = RAW if args.raw else LEVELS[seed % len(LEVELS)]
    cross: dict[str, Command] = {"hexagon": [HEXAGON / "cc"], "aarch64": [AARCH64 / "cc"]}
    clang = cross.get(args.target, [f"clang-{args.llvm}", "-w"])
    output(["csmith", "--seed", str(seed), "--output", "program.c"], folder)
    output([*clang, *level, "-I/usr/include/csmith", "-S", "-emit-llvm", "program.c", "-o", "program.ll"], folder)
    # clang turns some endless loops into `unreachable`, which its own code would run past.
    output([*clang, "-O0", "-mllvm", "-trap-unreachable", "-c", "program.ll", "-o", "program.o"], folder)
    try:
        expected = link_and_run(args.target, folder, REFERENCE_SECONDS)
    except subprocess.CalledProcessError as error:
        if -error.returncode not in (signal.SIGKILL, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP):
            raise
        return "unfinished by LLVM"
    for tier in args.tiers:
        options = ["program.ll", f"-O{tier}", "--check", *STRESS[seed % len(STRESS)]]
        try:
            if args.target == "x86_64" and seed % 2:
                found = output([args.tiedown, "run", *options], folder)
            else:
                output([args.tiedown, "compile", *options, "-o", "program.o"], folder)
                found = link_and_run(args.target, folder)
        except subprocess.CalledProcessError as error:
            return f"{' '.join(options[1:])}: {error} {error.stderr.decode(errors='replace')[:300]}"
        if found != expected:
            return f"{' '.join(options[1:])}: printed {found!r}, not {expected!r}"
    return "agreed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiedown", type=lambda path: Path(path).resolve(), help="the tiedown binary")
    parser.add_argument("--target", choices=["x86_64", "hexagon", "aarch64"], default="x86_64")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many programs to compare")
    parser.add_argument("--tiers", nargs="+", choices=TIERS, default=TIERS, help="which of Tiedown's to try")
    parser.add_argument("--raw", action="store_true", help="take only IR that clang has marked and not optimised")
    parser.add_argument("--llvm", default="19", help="the version of clang, on x86-64")
    parser.add_argument("--keep", type=Path, default=Path("."), help="where the IR of a failure goes")
    args = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    seed = args.first
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name)
    if args.target == "hexagon":
        output([HEXAGON / "cc", "-O2", "-ffreestanding", "-c", HEXAGON / "runtime.c"], folder)
    while counts["agreed"] + counts["failed"] < args.count:
        verdict = judge(seed, args, folder)
        if verdict not in ("agreed", "unfinished by LLVM"):
            kept = shutil.copy(folder / "program.ll", args.keep / f"csmith-{args.target}-{seed}.ll")
            print(f"{kept} {verdict}", flush=True)
            verdict = "failed"
        counts[verdict] += 1
        done = counts["agreed"] + counts["failed"] == args.count
        if done or counts.total() % 25 == 0:
            totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
            print(f"seeds {args.first} to {seed}: {totals}", flush=True)
        seed += 1
    scratch.cleanup()
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
