//! What the benchmark writes: tables, the ratios between their columns, and the manual's goals and charts.

pub mod chart;
mod goal;
pub mod manual;
mod results;
mod table;

pub use goal::{Goal, Row};
pub use results::{Axis, Point, Results};
pub use table::{Table, number};

use crate::backend::Backend;
use crate::corpus::{Group, Program};

/// The geometric mean, unless there is no value or one is missing.
pub fn geometric_mean(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    let logs: Vec<f64> = values.into_iter().map(|value| value.map(f64::ln)).collect::<Option<_>>()?;
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

impl Backend {
    /// The name in charts: its maker, then its tier.
    pub fn full_name(self) -> &'static str {
        match self {
            Self::O3 => "Tiedown -O3",
            Self::O2 => "Tiedown -O2",
            Self::O0 => "Tiedown -O0",
            Self::Speed => "Cranelift speed",
            Self::NoneBacktracking => "Cranelift none",
            Self::NoneSinglePass => "Cranelift single-pass",
            _ => self.title(),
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
