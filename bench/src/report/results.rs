//! What a section found. Each saves its own, so that sections can run in separate processes and be combined.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::goal::Row;

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub section: String,
    /// The hardware and the settings.
    pub method: String,
    /// The commit that was measured.
    pub commit: String,
    pub goals: Vec<Row>,
    pub points: Vec<Point>,
    /// The measurements that are missing, each with its reason.
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Axis {
    Compile,
    Run,
}

/// A backend's place on one axis of the chart of compile time against run time.
#[derive(Serialize, Deserialize)]
pub struct Point {
    /// Its maker's name, a space, and its tier.
    pub backend: String,
    pub axis: Axis,
    /// Its time divided by that of Tiedown's `-O2`.
    pub time: f64,
}

impl Results {
    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(format!("{}.json", self.section));
        std::fs::write(&path, serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// What a section last saved, if it has run.
    pub fn load(folder: &Path, section: &str) -> Result<Option<Results>> {
        let path = folder.join(format!("{section}.json"));
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }
}
