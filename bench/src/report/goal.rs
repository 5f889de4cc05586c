//! Goals, and the figures that meet or miss them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::table::{Table, number};

/// What a figure should be.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    /// It is only reported.
    None,
}

impl Goal {
    fn judge(self, figure: Option<f64>) -> String {
        let missed = figure.is_some_and(|figure| match self {
            Goal::AtLeast(goal) => figure < goal,
            Goal::AtMost(goal) => figure > goal,
            Goal::None => false,
        });
        if missed { format!("**{}, missed**", number(figure)) } else { number(figure) }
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

/// A row of the table of goals.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub measure: String,
    pub goal: Goal,
    /// For the corpus, or for whatever else was measured, and for the held-out programs.
    pub figures: [Option<f64>; 2],
}

pub fn table<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Table {
    let mut table = Table::new(["Measure", "Goal", "Measured", "Held out"]);
    for Row { measure, goal, figures } in rows {
        table.row([measure.clone(), goal.to_string()].into_iter().chain(figures.map(|figure| goal.judge(figure))));
    }
    table
}
