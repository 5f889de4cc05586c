//! Writes the manual's figures, so that nobody copies them by hand.

use std::path::Path;

use anyhow::{Context, Result};

use super::results::Results;
use super::{chart, goal};

const START: &str = "<!-- The benchmark writes what follows. -->";
const END: &str = "<!-- The benchmark writes what is above. -->";

/// The method and the table of goals, with a note on whatever is missing. `wanted` names the sections that should be there.
pub fn summary(all: &[Results], wanted: &[&str]) -> String {
    let mut methods: Vec<(&str, Vec<&str>)> = Vec::new();
    for results in all {
        match methods.iter_mut().find(|(method, _)| *method == results.method) {
            Some((_, sections)) => sections.push(&results.section),
            None => methods.push((&results.method, vec![&results.section])),
        }
    }
    let mut paragraphs: Vec<String> = match &methods[..] {
        [(method, _)] => vec![method.to_string()],
        _ => methods.iter().map(|(method, sections)| format!("For {}: {method}", list(sections))).collect(),
    };
    let absent = wanted.iter().copied().filter(|name| all.iter().all(|results| results.section != *name));
    let incomplete = all.iter().filter(|results| !results.failures.is_empty()).map(|results| &*results.section);
    for (note, sections) in
        [("Not run", absent.collect::<Vec<_>>()), ("Some measurements failed in", incomplete.collect())]
    {
        paragraphs.extend((!sections.is_empty()).then(|| format!("{note}: {}.", list(&sections))));
    }
    paragraphs.push(goal::table(all.iter().flat_map(|results| &results.goals)).to_string());
    paragraphs.join("\n\n")
}

fn list(sections: &[&str]) -> String {
    sections.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// The text of a page up to its first marker, and from its second.
pub fn read_page(page: &Path) -> Result<[String; 2]> {
    let text = std::fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    let parts = text.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = parts.with_context(|| format!("{} needs a line {START} and then {END}", page.display()))?;
    Ok([format!("{before}{START}"), format!("{END}{after}")])
}

/// Rewrites the part of `page` between its markers. Beside it go the charts that sections left in `folder`, and that of
/// compile time against run time.
pub fn write(page: &Path, folder: &Path, all: &[Results], wanted: &[&str]) -> Result<()> {
    let [before, after] = read_page(page)?;
    chart::draw_tiers(&folder.join("tiers.svg"), all.iter().flat_map(|results| &results.points))?;
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "svg") {
            std::fs::write(page.with_file_name(entry.file_name()), std::fs::read(entry.path())?)?;
        }
    }
    Ok(std::fs::write(page, format!("{before}\n\n{}\n{after}", summary(all, wanted)))?)
}

#[cfg(test)]
mod tests {
    use super::super::goal::{Goal, Row};
    use super::super::results::{Axis, Point};
    use super::*;

    fn section(name: &str, method: &str, goal: Goal, figures: [Option<f64>; 2]) -> Results {
        let goals = vec![Row { measure: format!("Of {name}"), goal, figures }];
        Results { section: name.into(), method: method.into(), goals, ..Results::default() }
    }

    fn squeezed(text: &str) -> String {
        text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn misses_and_gaps_are_marked() {
        let mut run = section("run", "Slowly.", Goal::AtMost(1.0), [Some(1.0), Some(1.5)]);
        run.failures.push("zlib crashed".into());
        let all = [section("compile", "Quickly.", Goal::AtLeast(2.5), [Some(2.25), None]), run];
        let text = squeezed(&summary(&all, &["compile", "run", "gc"]));
        let notes =
            "For `compile`: Quickly.\n\nFor `run`: Slowly.\n\nNot run: `gc`.\n\nSome measurements failed in: `run`.";
        let rows =
            "| Of compile | at least 2.5 | **2.25, missed** | - |\n| Of run | at most 1 | 1 | **1.500, missed** |\n";
        assert!(text.starts_with(notes) && text.ends_with(rows), "{text}");
    }

    #[test]
    fn saved_sections_are_combined_between_the_markers() -> Result<()> {
        let (folder, docs) = (tempfile::tempdir()?, tempfile::tempdir()?);
        for (name, axis) in [("run", Axis::Run), ("compile", Axis::Compile)] {
            let mut results = section(name, "One way.", Goal::None, [Some(3.0), None]);
            let point = |(backend, time): (&str, f64)| Point { backend: backend.into(), axis, time };
            results.points = [("Tiedown -O2", 1.0), ("llc -O2", 1.5)].map(point).into();
            results.save(folder.path())?;
        }
        let names = ["compile", "run"];
        let all = names.map(|name| Results::load(folder.path(), name).unwrap().unwrap());
        assert!(Results::load(folder.path(), "gc")?.is_none());

        let page = docs.path().join("page.md");
        std::fs::write(&page, format!("Before.\n\n{START}\nStale.\n{END}\n\nAfter.\n"))?;
        for _ in 0..2 {
            write(&page, folder.path(), &all, &names)?;
            let text = squeezed(&std::fs::read_to_string(&page)?);
            let end = format!("| Of compile | none | 3 | - |\n| Of run | none | 3 | - |\n\n{END}\n\nAfter.\n");
            assert!(text.starts_with(&format!("Before.\n\n{START}\n\nOne way.\n\n| Measure")), "{text}");
            assert!(text.ends_with(&end), "{text}");
        }
        assert!(std::fs::read_to_string(docs.path().join("tiers.svg"))?.contains("llc -O2"));

        std::fs::write(&page, START)?;
        assert!(write(&page, folder.path(), &all, &names).is_err() && std::fs::read_to_string(&page)? == START);
        Ok(())
    }
}
