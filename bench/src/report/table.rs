//! Markdown tables.

use std::fmt;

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
