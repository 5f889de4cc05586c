//! One self-contained page that shows functions pass by pass.

use std::collections::HashSet;
use std::fmt::{self, from_fn};

use super::pressure;
use crate::analysis::Pressure;
use crate::text::{Printer, names_in};
use crate::{MachineFunction, Symbols, Target};

/// A page with a section for each function and a column for each pass. Clicking a register or a block highlights it in
/// every column, and bars beside the code show how many registers are live.
pub struct Page<'a> {
    symbols: &'a Symbols,
    target: &'a dyn Target,
    title: String,
    /// Each function's name and columns.
    sections: Vec<(String, String)>,
    /// The lines of the last column, to mark what the next pass changes.
    previous: Vec<String>,
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl<'a> Page<'a> {
    /// An empty page.
    pub fn new(title: &str, symbols: &'a Symbols, target: &'a dyn Target) -> Self {
        Page { symbols, target, title: escape(title), sections: Vec::new(), previous: Vec::new() }
    }

    /// Starts the section of a valid function, with a column that shows it as it is now.
    pub fn function(&mut self, f: &MachineFunction) {
        self.sections.push((escape(&f.name), String::new()));
        self.previous.clear();
        self.pass("input", f);
    }

    /// Adds a column to the last section, showing its function after the pass `name`.
    pub fn pass(&mut self, name: &str, f: &MachineFunction) {
        let printer = Printer { symbols: Some(self.symbols), target: Some(self.target) };
        let pressures = pressure::after_each(f, self.target.registers());
        let text = printer.function(f);
        let lines: Vec<_> = text.lines().map(str::to_owned).collect();
        // The blocks are the last lines, before the closing brace.
        let rows = f
            .layout
            .iter()
            .flat_map(|&block| [None].into_iter().chain(f.insts(block).iter().map(|&i| Some(pressures[i]))));
        let heading = std::iter::repeat_n(None, lines.len() - 1 - rows.clone().count());
        let rows: Vec<_> = lines.iter().zip(heading.chain(rows).chain([None])).collect();
        let column = from_fn(|out| self.write_column(out, name, f, &rows)).to_string();
        if let Some((_, columns)) = self.sections.last_mut() {
            columns.push_str(&column);
        }
        self.previous = lines;
    }

    fn write_column(
        &self,
        out: &mut fmt::Formatter<'_>,
        name: &str,
        f: &MachineFunction,
        rows: &[(&String, Option<Pressure>)],
    ) -> fmt::Result {
        if rows.iter().map(|(line, _)| *line).eq(&self.previous) {
            return write!(out, "<div class=same>{} (no change)</div>", escape(name));
        }
        let (allocatable, banks) = (self.target.allocatable(f), self.target.registers().banks);
        let room: Vec<_> = banks.iter().map(|bank| (bank.members & allocatable).len() as u32).collect();
        let pressures = || rows.iter().filter_map(|(_, pressure)| *pressure);
        let peak = pressures().map(|pressure| pressure.iter().sum::<u32>()).max().unwrap_or(0);
        let counts = format!("{} instructions, at most {peak} live", pressures().count());
        write!(out, "<details class=pass open><summary>{} <small>{counts}</small></summary><pre>", escape(name))?;
        let old: HashSet<_> = self.previous.iter().collect();
        for &(line, pressure) in rows {
            write!(out, "<div{}><u>", if old.is_empty() || old.contains(line) { "" } else { " class=new" })?;
            for (bank, (live, room)) in
                pressure.into_iter().flatten().zip(&room).enumerate().filter(|(_, (n, _))| *n > 0)
            {
                let (over, width) = (if live > *room { " over" } else { "" }, (100 * live / peak.max(12)).max(1));
                write!(out, "<i class=\"k{bank}{over}\" style=width:{width}% title=\"{live} of {room}\"></i>")?;
            }
            out.write_str("</u>")?;
            pressure.iter().try_for_each(|live| write!(out, "<s>{}</s>", live.iter().sum::<u32>()))?;
            let mut done = 0;
            for name in names_in(line) {
                write!(out, "{}<b>{}</b>", escape(&line[done..name.start]), escape(&line[name.clone()]))?;
                done = name.end;
            }
            write!(out, "{}</div>", escape(&line[done..]))?;
        }
        out.write_str("</pre></details>\n")
    }

    /// The page's text.
    pub fn finish(self) -> String {
        let section = |(index, (name, columns)): (usize, &(String, String))| {
            let open = if index == 0 || self.sections.len() <= 4 { " open" } else { "" };
            format!(
                "<details class=function{open}><summary>@{name}</summary><section>\n{columns}</section></details>\n"
            )
        };
        let sections: String = self.sections.iter().enumerate().map(section).collect();
        let (title, head) = (&self.title, include_str!("page.html"));
        format!(
            "<!doctype html>\n<html lang=en><meta charset=utf-8><title>{title}</title>\n{head}<h1>{title}</h1>\n{sections}"
        )
    }
}
