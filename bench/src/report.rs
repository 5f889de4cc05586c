//! Markdown tables, and the ratios between their columns.

use std::fmt;

use crate::backend::Backend;
use crate::corpus::{Group, Program};

/// A table whose first column is text and whose others are figures.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Table {
        Table { rows: vec![header.into_iter().map(|cell| cell.to_string()).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Adds a name and its figures.
    pub fn figures(&mut self, name: impl ToString, figures: impl IntoIterator<Item = impl Into<Option<f64>>>) {
        self.row(std::iter::once(name.to_string()).chain(figures.into_iter().map(number)));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column| self.rows.iter().filter_map(|row| row.get(column)).map(String::len).fold(3, usize::max);
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        for (index, row) in self.rows.iter().enumerate() {
            write!(out, "| {:1$} |", row[0], widths[0])?;
            row.iter().zip(&widths).skip(1).try_for_each(|(cell, width)| write!(out, " {cell:>width$} |"))?;
            if index == 0 {
                write!(out, "\n|-{}-|", "-".repeat(widths[0]))?;
                widths[1..].iter().try_for_each(|&width| write!(out, "-{}:|", "-".repeat(width)))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// A figure with at least three significant digits, or a dash if it is missing.
pub fn number(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        None => "-".into(),
        Some(value) if value >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        Some(value) if value >= 10.0 => format!("{value:.1}"),
        Some(value) if value >= 2.0 => format!("{value:.2}"),
        Some(value) => format!("{value:.3}"),
    }
}

/// The geometric mean, unless there is no value or one is missing.
pub fn geometric_mean(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    let logs: Vec<f64> = values.into_iter().map(|value| value.map(f64::ln)).collect::<Option<_>>()?;
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    /// It is only reported.
    None,
}

impl Goal {
    pub fn judge(self, figure: Option<f64>) -> String {
        let missed = figure.is_some_and(|figure| match self {
            Goal::AtLeast(goal) => figure < goal,
            Goal::AtMost(goal) => figure > goal,
            Goal::None => false,
        });
        format!("{}{}", number(figure), if missed { " (missed)" } else { "" })
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Goal::AtLeast(goal) => write!(out, "at least {goal}"),
            Goal::AtMost(goal) => write!(out, "at most {goal}"),
            Goal::None => out.write_str("none"),
        }
    }
}

/// One figure for each program and backend.
pub struct Comparison {
    pub backends: Vec<Backend>,
    pub rows: Vec<(Program, Vec<Option<f64>>)>,
}

impl Comparison {
    /// Measures each program with `measure`, which gives a figure for each backend.
    pub fn new(
        programs: Vec<Program>,
        backends: Vec<Backend>,
        mut measure: impl FnMut(&Program, &[Backend]) -> anyhow::Result<Vec<Option<f64>>>,
    ) -> anyhow::Result<Comparison> {
        let rows = programs.into_iter().map(|program| measure(&program, &backends).map(|figures| (program, figures)));
        Ok(Comparison { rows: rows.collect::<anyhow::Result<_>>()?, backends })
    }

    fn ratio(&self, figures: &[Option<f64>], (over, under): (Backend, Backend)) -> Option<f64> {
        let figure = |backend| figures[self.backends.iter().position(|&other| other == backend)?];
        Some(figure(over)? / figure(under)?)
    }

    fn ratios(&self, group: Group, pair: (Backend, Backend)) -> impl Iterator<Item = Option<f64>> {
        let rows = self.rows.iter().filter(move |(program, _)| program.group == group);
        rows.map(move |(_, figures)| self.ratio(figures, pair))
    }

    /// The geometric mean of `over / under`, for the corpus and for the held-out programs.
    pub fn mean(&self, over: Backend, under: Backend) -> [Option<f64>; 2] {
        Group::JUDGED.map(|group| geometric_mean(self.ratios(group, (over, under))))
    }

    /// The same for the largest ratio.
    pub fn worst(&self, over: Backend, under: Backend) -> [Option<f64>; 2] {
        Group::JUDGED.map(|group| self.ratios(group, (over, under)).reduce(|a, b| Some(a?.max(b?))).flatten())
    }

    /// Prints the figures, and the ratios of these pairs with their geometric means.
    pub fn print(&self, unit: &str, pairs: &[(Backend, Backend)]) {
        let pairs = pairs.iter().copied().filter(|(a, b)| self.backends.contains(a) && self.backends.contains(b));
        let titles = self.backends.iter().map(|backend| backend.title().to_string());
        let ratio_titles = pairs.clone().map(|(over, under)| format!("{} / {}", over.title(), under.title()));
        let mut table = Table::new([unit.to_string()].into_iter().chain(titles).chain(ratio_titles));
        for group in self.rows.chunk_by(|a, b| a.0.group == b.0.group) {
            for (program, figures) in group {
                let ratios = pairs.clone().map(|pair| self.ratio(figures, pair));
                table.figures(&program.name, figures.iter().copied().chain(ratios));
            }
            let group = group[0].0.group;
            let name = match group {
                Group::Corpus => "**corpus mean**",
                Group::HeldOut => "**held-out mean**",
                Group::Own => continue,
            };
            let means = pairs.clone().map(|pair| number(geometric_mean(self.ratios(group, pair))));
            table.row([name.into()].into_iter().chain(self.backends.iter().map(|_| String::new())).chain(means));
        }
        println!("{table}");
    }
}
