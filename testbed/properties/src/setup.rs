//! How a case is compiled.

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
            ("shuffle", choose.one_in(4)),
            ("polls", polls),
        ];
        let mut setup = Setup(switches.into_iter().filter(|(_, on)| *on).map(|(word, _)| word.to_owned()).collect());
        for _ in 0..if reorder && optimises { choose.within(0..=8) } else { 0 } {
            let Ok(pipeline) = setup.pipeline() else { break };
            let passes: Vec<_> = pipeline.passes().collect();
            let (pass, anchor) = (choose.pick(&passes), choose.pick(&passes));
            setup.0.push(if choose.one_in(4) { format!("-{pass}") } else { format!("{pass}<{anchor}") });
            // The pipeline knows which orders are legal.
            if setup.pipeline().is_err() {
                setup.0.pop();
            }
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

    /// The pipeline for `module`, with every check on.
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
            check: true,
            few_registers: self.has("few-registers"),
            duplicate_every_tail: self.has("duplicate-every-tail"),
            ..Options::default()
        };
        let mut pipeline = Pipeline::new(self.target()?, options);
        for word in &self.0 {
            if let Some((pass, anchor)) = word.split_once('<') {
                pipeline.move_before(pass, anchor)?;
            } else if let Some(pass) = word.strip_prefix('-') {
                pipeline.disable(pass)?;
            } else if word == "bare" {
                // Selection then meets the shapes that the generic passes would tidy away.
                let required: Vec<_> = Pipeline::host(OptLevel::O0).passes().collect();
                let generic: Vec<_> = pipeline.passes().take_while(|&pass| pass != "select").collect();
                generic.iter().filter(|pass| !required.contains(pass)).try_for_each(|pass| pipeline.disable(pass))?;
            } else if word == "narrow" {
                pipeline.insert_after("select", Narrow::default)?;
            } else if word == "shuffle" {
                let last = pipeline.passes().last().unwrap_or_default();
                pipeline.insert_after(last, || Shuffle)?;
            }
        }
        Ok(pipeline)
    }

    pub(crate) fn edits_pipeline(&self) -> bool {
        self.0.iter().any(|word| word.starts_with('-') || word.contains('<') || word == "polls")
    }
}
