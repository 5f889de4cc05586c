//! How a case is compiled.

use std::collections::BTreeSet;
use std::sync::Arc;

use tiedown::mir::{Module, Target};
use tiedown::statepoint::Polls;
use tiedown::x86::{Features, X86};
use tiedown::{Error, OptLevel, Options, Pipeline, Result, aarch64};

use crate::choices::Choices;
use crate::narrow::Narrow;
use crate::shuffle::Shuffle;

/// A target, a tier, stress modes and edits to the pipeline, as words. A failure's file lists them, so it replays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Setup(pub Vec<String>);

impl Setup {
    pub(crate) fn choose(choose: &mut Choices<'_>, target: &str, reorder: bool, polls: bool) -> Setup {
        let optimises = !choose.one_in(4);
        let host = target == "x86_64" && !choose.one_in(3);
        let switches = [
            (target, true),
            ("host", host),
            (choose.pick(&["no-avx", "no-avx", "no-avx2", "no-sse41"]), host && choose.one_in(2)),
            ("lse", target == "aarch64" && choose.one_in(2)),
            ("O0", !optimises),
            ("O3", optimises && choose.one_in(2)),
            ("few-registers", choose.one_in(3)),
            ("duplicate-every-tail", optimises && choose.one_in(3)),
            ("bare", optimises && choose.one_in(4)),
            ("narrow", choose.one_in(4)),
            (choose.pick(&["shuffle", "arms-first"]), choose.one_in(3)),
            ("polls", polls),
            ("cached", target == std::env::consts::ARCH && choose.one_in(8)),
        ];
        let mut setup = Setup(switches.into_iter().filter(|(_, on)| *on).map(|(word, _)| word.to_owned()).collect());
        let edits = if reorder && optimises { choose.within(0..=8) } else { 0 };
        let Some(mut pipeline) = (edits > 0).then(|| setup.pipeline().ok()).flatten() else { return setup };
        for _ in 0..edits {
            let passes: Vec<_> = pipeline.passes().collect();
            let (pass, anchor) = (choose.pick(&passes), choose.pick(&passes));
            let word = if choose.one_in(4) { format!("-{pass}") } else { format!("{pass}<{anchor}") };
            // The pipeline knows which orders are legal.
            setup.0.extend(edit(&mut pipeline, &word).is_ok().then_some(word));
        }
        setup
    }

    pub(crate) fn has(&self, word: &str) -> bool {
        self.0.iter().any(|own| own == word)
    }

    /// The target that the first word names.
    pub fn target(&self) -> Result<Arc<dyn Target>> {
        let name = self.0.first().ok_or_else(|| Error::new("the setup names no target"))?;
        if self.has("lse") {
            return Ok(Arc::new(aarch64::AArch64::with_features(aarch64::Features::V8_1)));
        }
        let mut features = Features::host();
        features.sse41 &= !self.has("no-sse41");
        features.avx &= !self.has("no-avx");
        features.avx2 &= !self.has("no-avx2");
        if self.has("host") { Ok(Arc::new(X86::with_features(features))) } else { tiedown::target(name) }
    }

    /// The pipeline for `module`, with every check on unless the setup has `unchecked`.
    pub fn pipeline_for(&self, module: &Module) -> Result<Pipeline> {
        let mut pipeline = self.pipeline()?;
        if self.has("polls") {
            let find = |name| module.symbols.find(name).ok_or_else(|| Error::new(format!("polls need @{name}")));
            pipeline.place_polls(Polls::new(find("polling")?, find("collect")?))?;
        }
        Ok(pipeline)
    }

    fn pipeline(&self) -> Result<Pipeline> {
        let options = Options {
            level: match (self.has("O0"), self.has("O3")) {
                (true, _) => OptLevel::O0,
                (_, true) => OptLevel::O3,
                _ => OptLevel::O2,
            },
            check: !self.has("unchecked"),
            few_registers: self.has("few-registers"),
            duplicate_every_tail: self.has("duplicate-every-tail"),
            ..Options::default()
        };
        let mut pipeline = Pipeline::new(self.target()?, options);
        self.0.iter().try_for_each(|word| edit(&mut pipeline, word))?;
        Ok(pipeline)
    }
}

/// Does to the pipeline what a word of a setup asks for, if anything.
fn edit(pipeline: &mut Pipeline, word: &str) -> Result<()> {
    let last = pipeline.passes().last().unwrap_or_default();
    match word {
        _ if let Some((pass, anchor)) = word.split_once('<') => pipeline.move_before(pass, anchor),
        _ if let Some(pass) = word.strip_prefix('-') => pipeline.disable(pass),
        // Selection then meets the shapes that the generic passes would tidy away.
        "bare" => {
            let required: Vec<_> = Pipeline::host(OptLevel::O0).passes().collect();
            let generic: BTreeSet<_> = pipeline.passes().take_while(|&pass| pass != "select").collect();
            generic.iter().filter(|pass| !required.contains(pass)).try_for_each(|pass| pipeline.disable(pass))
        }
        "narrow" => pipeline.insert_after("select", Narrow::default),
        "shuffle" => pipeline.insert_after(last, || Shuffle::Swap),
        "arms-first" => pipeline.insert_after(last, || Shuffle::ArmsFirst),
        _ => Ok(()),
    }
}
