//! The comments that say what to do with a file.

use tiedown::{Error, OptLevel, Options, Result};

#[derive(Default)]
pub struct Directives<'a> {
    pub targets: Vec<&'a str>,
    pub options: Options,
    pub passes: Vec<Passes<'a>>,
    pub error: Option<&'a str>,
    pub runs: Vec<&'a str>,
}

/// A `passes` or `until` line.
#[derive(Default)]
pub struct Passes<'a> {
    pub line: &'a str,
    pub names: Vec<&'a str>,
    pub until: Option<&'a str>,
    /// Text that the output must have, or must not.
    pub pieces: Vec<(bool, &'a str)>,
}

impl<'a> Directives<'a> {
    pub fn read(text: &'a str) -> Result<Self> {
        let mut all = Directives::default();
        all.options.check = true;
        for line in text.lines().filter_map(|line| line.trim().strip_prefix(';')).map(str::trim) {
            // Prose starts with a capital or has spaces before its colon, so a misspelt directive is caught.
            let is_key = |key: &str| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_lowercase());
            let Some((key, value)) = line.split_once(':').filter(|(key, _)| is_key(key)) else { continue };
            let (value, list) = (value.trim(), value.split(',').map(str::trim));
            match (key, all.passes.last_mut()) {
                ("targets", _) => all.targets.extend(list),
                ("passes", _) => all.passes.push(Passes { line, names: list.collect(), ..Passes::default() }),
                ("until", _) => all.passes.push(Passes { line, until: Some(value), ..Passes::default() }),
                ("expect" | "reject", Some(passes)) => passes.pieces.push((key == "expect", value)),
                ("error", _) => all.error = Some(value),
                ("run", _) => all.runs.push(value),
                ("options", _) => list.into_iter().try_for_each(|option| set(&mut all.options, option))?,
                _ => return Err(Error::new(format!("`{key}:` is not a directive here"))),
            }
        }
        if all.passes.is_empty() && all.runs.is_empty() && all.error.is_none() {
            return Err(Error::new("the file has no `passes`, `until`, `run` or `error` directive"));
        }
        if all.targets.is_empty() {
            let named = text.lines().find_map(|line| line.trim().strip_prefix("target ")?.split_whitespace().next());
            all.targets.push(named.unwrap_or("x86_64"));
        }
        Ok(all)
    }
}

fn set(options: &mut Options, name: &str) -> Result<()> {
    match name {
        "duplicate-every-tail" => options.duplicate_every_tail = true,
        "few-registers" => options.few_registers = true,
        "O0" => options.level = OptLevel::O0,
        "O3" => options.level = OptLevel::O3,
        _ => return Err(Error::new(format!("there is no option {name:?}"))),
    }
    Ok(())
}
