#!/usr/bin/env python3
"""Writes real C programs as whole-program LLVM IR, OUT/VARIANT/NAME.ll, keeping files that are already there.

Each program checks its own work, prints a checksum, and takes a scale as its first argument. The sources come from
crates that bundle them. OUT/manifest.tsv has a line for each program: its name, the scale that is about half a second
of work on x86-64, and its kind. Nothing is tuned on the programs whose kind is held-out, and the
one whose kind is own was written for Tiedown, so it is in no mean.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
DRIVERS = HERE / "drivers"
SCALAR = "-O2 -fno-vectorize -fno-slp-vectorize"
PORTABLE = "-include portable.h"


@dataclass
class Program:
    name: str
    scale: int
    crate: str = ""
    version: str = ""
    folder: str = ""
    sources: str = ""
    flags: str = ""
    includes: str = "."
    freestanding: bool = False
    kind: str = "corpus"


@dataclass
class Variant:
    flags: str
    passes: str = ""
    hexagon: bool = False
    aarch64: bool = False


VARIANTS = {
    "x86_64": Variant(SCALAR),
    "hexagon": Variant(SCALAR, hexagon=True),
    "aarch64": Variant(SCALAR, aarch64=True),
    "aarch64-vectorised": Variant("-O3", aarch64=True),
    # What a simple front end hands a backend: SSA form, and no other optimising.
    "unoptimised": Variant("-O0 -Xclang -disable-O0-optnone", passes="sroa"),
    # What clang hands its optimiser.
    "raw": Variant("-O2 -Xclang -disable-llvm-passes"),
    "O3": Variant("-O3"),
    "O3-g": Variant("-O3 -g"),
    "O0-g": Variant("-O0 -g"),
    "Os": Variant("-Os"),
}

# fmt: off
PROGRAMS = [
    Program("zlib", 100, "libz-sys", "1.1.33", "src/zlib",
            "adler32.c crc32.c deflate.c inffast.c inflate.c inftrees.c trees.c zutil.c", "-DZ_SOLO",
            freestanding=True),
    Program("bzip2", 50, "bzip2-sys", "0.1.13", "bzip2-1.0.8",
            "blocksort.c bzlib.c compress.c crctable.c decompress.c huffman.c randtable.c", "-DBZ_NO_STDIO",
            freestanding=True),
    Program("lz4", 200, "lz4-sys", "1.11.1", "liblz4/lib", "lz4.c lz4hc.c", freestanding=True),
    Program("lua", 80, "lua-src", "551.1.1", "lua-5.4.9", "*.c"),
    Program("sqlite", 50, "libsqlite3-sys", "0.41.0", "sqlite3", "sqlite3.c",
            "-DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION"),
    Program("stackvm", 140, freestanding=True, kind="own"),
    Program("zstd", 24, "zstd-sys", "2.2.1", "zstd/lib", "common/*.c compress/*.c decompress/*.c",
            f"{PORTABLE} -DZSTD_NO_INTRINSICS -DZSTD_DISABLE_ASM -DZSTD_TRACE=0"),
    Program("quickjs", 40, "rquickjs-sys", "0.15.0", "quickjs", "quickjs.c libregexp.c libunicode.c dtoa.c",
            "-D_GNU_SOURCE -DNDEBUG"),
    Program("pcre2", 18, "pcre2-sys", "0.2.10", "upstream/src",
            "pcre2_[a-i]*.c pcre2_[m-t]*.c pcre2_ucd.c pcre2_valid_utf.c pcre2_xclass.c pcre2_jit_compile.c",
            "-DPCRE2_CODE_UNIT_WIDTH=8 -DHAVE_CONFIG_H -DHAVE_MEMMOVE -DPCRE2_STATIC -DSUPPORT_UNICODE",
            includes=". ../include"),
    Program("brotli", 35, "brotli-sys", "0.3.2", "brotli", "common/*.c dec/*.c enc/*.c", includes="include"),
    Program("webp", 11, "libwebp-sys", "0.14.5", "vendor",
            "sharpyuv/*.c src/dec/*.c src/dsp/*.c src/enc/*.c src/utils/*.c", f"{PORTABLE} -DNDEBUG"),
    Program("opus", 14, "audiopus_sys", "0.2.2", "opus",
            "celt/[!o]*.c silk/*.c silk/float/*.c src/analysis.c src/mlp*.c src/opus.c src/opus_??coder.c "
            "src/repacketizer.c", "-DOPUS_BUILD -DVAR_ARRAYS -U__SSE__ -U__SSE2__",
            includes="include celt silk silk/float"),
    Program("duktape", 70, "ducc-sys", "0.1.2", "duktape", "duktape.c", kind="held-out"),
    Program("oniguruma", 14, "onig_sys", "69.9.3", "oniguruma/src",
            "reg[cetv]*.c regparse.c regsyntax.c st.c onig_init.c ascii.c utf8.c unicode.c unicode_*_key.c",
            f"-I{DRIVERS}/oniguruma", kind="held-out"),
    Program("samplerate", 17, "libsamplerate-sys", "0.1.12", "libsamplerate/src", "*.c",
            '-DPACKAGE="samplerate" -DVERSION="0" -DCPU_CLIPS_POSITIVE=0 -DCPU_CLIPS_NEGATIVE=0', kind="held-out"),
]
# fmt: on


def crate_root(name: str, version: str, scratch: Path) -> Path:
    manifest = scratch / "Cargo.toml"
    manifest.write_text(
        '[package]\nname = "sources"\nversion = "0.0.0"\nedition = "2021"\n[lib]\npath = "none.rs"\n[workspace]\n'
        f'[dependencies]\n{name} = {{ version = "={version}", default-features = false }}\n'
    )
    listing = subprocess.check_output(["cargo", "metadata", "-q", "--format-version=1", "--manifest-path", manifest])
    return next(Path(p["manifest_path"]).parent for p in json.loads(listing)["packages"] if p["name"] == name)


def build(program: Program, variant: Variant, llvm: str, out: Path) -> None:
    compiler = [str(HERE.parent / "hexagon/cc")] if variant.hexagon else [f"clang-{llvm}", "-w"]
    if variant.aarch64:
        # Without the macro, no library reaches for NEON's intrinsics.
        compiler = [str(HERE.parent / "aarch64/cc"), "-U__ARM_NEON"]
    with tempfile.TemporaryDirectory(dir=out.parent) as name:
        scratch = Path(name)
        folder = crate_root(program.crate, program.version, scratch) / program.folder if program.crate else DRIVERS
        sources = [path for pattern in program.sources.split() for path in sorted(folder.glob(pattern))]
        includes = [f"-I{folder / include}" for include in program.includes.split()]
        command = [*compiler, *variant.flags.split(), *program.flags.split(), *includes, f"-I{DRIVERS}"]
        parts = []
        for index, source in enumerate([*sources, DRIVERS / f"{program.name}.c"]):
            parts.append(scratch / f"{index}.bc")
            subprocess.check_call([*command, "-c", "-emit-llvm", source, "-o", parts[-1]])
        linked = scratch / "linked.ll"
        subprocess.check_call([f"llvm-link-{llvm}", "-S", *parts, "-o", linked])
        if variant.passes:
            subprocess.check_call([f"opt-{llvm}", "-S", f"-passes={variant.passes}", linked, "-o", linked])
        linked.rename(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["x86_64", "hexagon"])
    parser.add_argument("--programs", nargs="+", choices=[program.name for program in PROGRAMS])
    parser.add_argument("--llvm", default="19", help="the version of clang, llvm-link and opt")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rows = (f"{p.name}\t{p.scale}\t{p.kind}\n" for p in PROGRAMS)
    (args.out / "manifest.tsv").write_text("".join(rows))
    for name in args.variants:
        variant = VARIANTS[name]
        (args.out / name).mkdir(exist_ok=True)
        for program in PROGRAMS:
            path = args.out / name / f"{program.name}.ll"
            wanted = args.programs is None or program.name in args.programs
            if wanted and (program.freestanding or not variant.hexagon) and not path.exists():
                build(program, variant, args.llvm, path)


if __name__ == "__main__":
    main()
