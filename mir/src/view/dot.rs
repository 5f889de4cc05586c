//! The control flow graph in Graphviz's language.

use std::fmt::{self, from_fn};

use crate::text::Printer;
use crate::{FastSet, MachineFunction, Opcode, Operand};

/// Graphviz lays out a longer label slowly or not at all.
const MAX_LINES: usize = 200;

/// A graph with a cluster for each of these valid functions. Cold blocks are grey, the edge to a pad is dashed, and a
/// jump table is a node of its own, since many branches may share it.
pub fn dot<'f>(functions: impl IntoIterator<Item = &'f MachineFunction>, printer: Printer<'_>) -> String {
    let cluster = |(index, f)| from_fn(|out| write_function(out, index, f, printer)).to_string();
    let clusters: String = functions.into_iter().enumerate().map(cluster).collect();
    format!("digraph {{\n  node [shape=box, fontname=monospace, fontsize=10];\n{clusters}}}\n")
}

/// Graphviz reads backslashes and character references in a label.
fn escape(text: impl fmt::Display) -> String {
    text.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
}

fn write_function(out: &mut fmt::Formatter<'_>, id: usize, f: &MachineFunction, printer: Printer<'_>) -> fmt::Result {
    writeln!(out, "  subgraph cluster{id} {{\n    label=\"@{}\";", escape(&f.name))?;
    let mut tables = FastSet::default();
    for &block in &f.layout {
        let (insts, terminator) = (f.insts(block), f.terminator(block));
        write!(out, "    f{id}{block} [label=\"{}\\l", printer.block_header(f, block))?;
        for (index, &inst) in insts.iter().enumerate() {
            if index < MAX_LINES || inst == terminator {
                write!(out, "  {}\\l", escape(printer.inst(f, inst)))?;
            } else if index == MAX_LINES {
                write!(out, "  ({} more)\\l", insts.len() - 1 - MAX_LINES)?;
            }
        }
        writeln!(out, "\"{}];", if f.blocks[block].cold { ", style=filled, fillcolor=gray90" } else { "" })?;
        let uses = f.uses(terminator);
        for (index, &operand) in uses.iter().enumerate() {
            let unwinds = f.opcode(terminator) == Opcode::INVOKE && index + 1 == uses.len();
            match operand {
                Operand::Block(to, _) if unwinds => writeln!(out, "    f{id}{block} -> f{id}{to} [style=dashed];")?,
                Operand::Block(to, 0) => writeln!(out, "    f{id}{block} -> f{id}{to};")?,
                Operand::Block(to, weight) => writeln!(out, "    f{id}{block} -> f{id}{to} [label={weight}];")?,
                Operand::Table(table) => {
                    writeln!(out, "    f{id}{block} -> f{id}{table};")?;
                    if tables.insert(table) {
                        writeln!(out, "    f{id}{table} [shape=ellipse, label={table}];")?;
                        let mut seen = FastSet::default();
                        let mut blocks = f.tables[table].iter().filter(|&&to| seen.insert(to));
                        blocks.try_for_each(|to| writeln!(out, "    f{id}{table} -> f{id}{to};"))?;
                    }
                }
                _ => {}
            }
        }
    }
    out.write_str("  }\n")
}
