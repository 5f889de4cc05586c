//! Counts spills, reloads and moves in linked code, the same way whoever compiled it.
//!
//! A spill is any write to the stack and a reload any read of it, the saving of callee-saved registers included.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::measure;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub spills: u64,
    pub reloads: u64,
    pub moves: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub written: Traffic,
    /// In one call.
    pub executed: Traffic,
    pub frame_bytes: u64,
}

#[derive(Default)]
struct Effect {
    spills: bool,
    reloads: bool,
    moves: bool,
    grows_frame: u64,
}

impl Traffic {
    fn add(&mut self, effect: &Effect, times: u64) {
        self.spills += times * u64::from(effect.spills);
        self.reloads += times * u64::from(effect.reloads);
        self.moves += times * u64::from(effect.moves);
    }
}

/// The counts of each function of `executable`, by name.
pub fn functions(executable: &Path, hexagon: bool) -> Result<HashMap<String, Counts>> {
    let runs = if hexagon { runs_under_qemu(executable)? } else { runs_under_callgrind(executable)? };
    let mut objdump = Command::new("llvm-objdump-19");
    let listing = measure::output(objdump.args(["-d", "--no-show-raw-insn", "--no-print-imm-hex"]).arg(executable))?;
    let mut functions = HashMap::new();
    for function in listing.split("\n\n") {
        let Some((name, body)) = function.split_once(" <").and_then(|(_, rest)| rest.split_once(">:\n")) else {
            continue;
        };
        let (mut counts, framed, mut times) = (Counts::default(), body.contains("%rsp, %rbp"), 0);
        for (address, text) in body.lines().filter_map(|line| line.split_once(':')) {
            // An emulator reports only the first word of a packet.
            if !hexagon || text.contains('{') {
                times = runs.get(&u64::from_str_radix(address.trim(), 16)?).copied().unwrap_or(0);
            }
            // A duplex is two instructions in one word.
            for text in text.split(';').map(|text| text.trim_matches(['{', '}', ' ', '\t'])) {
                let effect = if hexagon { hexagon_effect(text) } else { x86_effect(text, framed) };
                counts.written.add(&effect, 1);
                counts.executed.add(&effect, times);
                counts.frame_bytes += effect.grows_frame;
            }
        }
        functions.insert(name.to_string(), counts);
    }
    Ok(functions)
}

/// Reads one instruction in AT&T syntax, where the destination is last.
fn x86_effect(text: &str, framed: bool) -> Effect {
    let (mnemonic, operands) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let operands = operands.split('#').next().unwrap_or("").trim();
    let is = |prefix| mnemonic.trim_start_matches('v').starts_with(prefix);
    let stack = (operands.contains("(%rsp") || framed && operands.contains("(%rbp")) && !is("lea");
    let writes = stack && operands.ends_with(')') && !is("cmp") && !is("test");
    let lowered = operands.strip_prefix('$').and_then(|rest| rest.strip_suffix(", %rsp")).filter(|_| is("sub"));
    Effect {
        spills: writes || is("push"),
        reloads: stack && !(writes && is("mov")) || is("pop") && !is("popcnt"),
        moves: is("mov") && operands.split(", ").all(|it| it.starts_with('%')) && !operands.contains("%rsp"),
        grows_frame: if is("push") { 8 } else { lowered.and_then(|bytes| bytes.parse().ok()).unwrap_or(0) },
    }
}

fn hexagon_effect(text: &str) -> Effect {
    let on_stack = |side: &str| side.starts_with("mem") && (side.contains("(r29+") || side.contains("(r30+"));
    let register = |name: &str| name.strip_prefix('r').is_some_and(|it| it.split(':').all(|n| n.parse::<u8>().is_ok()));
    let between = |start| text.split_once(start)?.1.trim_start_matches('#').split(')').next()?.parse::<i64>().ok();
    let (to, from) = text.split_once("= ").map_or(("", ""), |(to, from)| (to.trim(), from));
    let halves = from.strip_prefix("combine(").and_then(|rest| rest.strip_suffix(')'));
    let allocated = between("allocframe(r29,").or(between("allocframe(")).map(|bytes| bytes + 8);
    Effect {
        spills: on_stack(to),
        reloads: on_stack(from) || on_stack(to) && !to.ends_with(')'),
        moves: register(to) && halves.unwrap_or(from).split(',').all(register),
        grows_frame: allocated.or(between("r29 = add(r29,").map(|bytes| -bytes)).unwrap_or(0).max(0) as u64,
    }
}

/// How often each address is executed when the driver calls each kernel once.
fn runs_under_callgrind(executable: &Path) -> Result<HashMap<u64, u64>> {
    let (log, mut command) = (executable.with_extension("log"), Command::new("valgrind"));
    command.args(["--tool=callgrind", "--dump-instr=yes", "--dump-line=no", "--compress-pos=no"]);
    measure::output(command.arg(format!("--callgrind-out-file={}", log.display())).arg(executable).arg("1"))?;
    let (mut runs, mut after_call) = (HashMap::new(), false);
    for line in std::fs::read_to_string(log)?.lines() {
        // The line after a call holds the callee's cost.
        if let Some((address, count)) =
            line.strip_prefix("0x").and_then(|it| it.split_once(' ')).filter(|_| !after_call)
        {
            *runs.entry(u64::from_str_radix(address, 16)?).or_default() += count.parse::<u64>()?;
        }
        after_call = line.starts_with("calls=");
    }
    Ok(runs)
}

fn runs_under_qemu(executable: &Path) -> Result<HashMap<u64, u64>> {
    let (log, mut command) = (executable.with_extension("log"), Command::new("qemu-hexagon"));
    // One packet at a time, by its old name and by its new one.
    command.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1");
    measure::output(command.args(["-d", "exec,nochain", "-D"]).arg(&log).arg(executable))?;
    let mut runs = HashMap::new();
    for address in std::fs::read_to_string(log)?.lines().filter_map(|line| line.split('/').nth(1)) {
        *runs.entry(u64::from_str_radix(address, 16)?).or_default() += 1;
    }
    Ok(runs)
}
