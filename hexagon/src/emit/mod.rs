//! From an allocated function to packets.
//!
//! The function is expanded into machine instructions, short branches become predication, chains of blocks become
//! regions, each region is scheduled into packets, and those are shrunk and written. The function is left as it is.

mod combine;
mod expand;
mod frame;
mod line;
mod listing;
mod memory;
mod moves;
mod predicate;
mod regions;
mod schedule;
mod write;

use tiedown_codegen::{Assembler, FrameStyle, Mark, lay_out_frame, reserved, to_preserve};
use tiedown_mir::{Code, Emitter, Error, Inst, MachineFunction, OptLevel, PassContext, Result, Symbols};

use crate::abi::ABI;
use crate::registers::{FP, LR};

/// The most bytes in a function: the entries of a jump table have no room for extenders.
const MAX_BYTES: u64 = (8 << 20) - 64;

#[derive(Default)]
pub(crate) struct Packetiser {
    buffers: expand::Buffers,
    listing: listing::Listing,
    regions: regions::Regions,
    line: line::Line,
    scheduler: schedule::Scheduler,
    assembler: Assembler,
    marks: Vec<Mark>,
}

impl Emitter for Packetiser {
    fn emit(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>, code: &mut Code) -> Result<()> {
        let Packetiser { buffers, listing, regions, line, scheduler, assembler, marks } = self;
        let optimise = cx.options.level != OptLevel::O0;
        let style = FrameStyle { link_register: Some(LR), saves_pairs: true, ..FrameStyle::default() };
        lay_out_frame(f, cx.target, style, &mut code.frame)?;
        let frame = &code.frame;
        expand::Expander { f, frame, listing, buffers, current: 0, inst: Inst::NONE, framed: false, optimise }.run()?;

        // The caller's registers must survive a path that never returns too, for an unwinder or a collector.
        let unsaved = to_preserve(f, cx.target) - frame.saved.iter().map(|&(reg, _)| reg).collect();
        listing.always_live = if optimise { frame::singles(reserved(f, &ABI).with(FP).with(LR) | unsaved) } else { !0 };
        listing.find_liveness(f);
        if optimise {
            predicate::run(listing);
        }
        regions.find(f, listing);
        if regions.bytes > MAX_BYTES {
            return Err(Error::limit("the function may be larger than Hexagon's limit of 8 MiB").in_function(f));
        }
        scheduler.run(listing, regions, line);

        assembler.begin(f);
        marks.clear();
        marks.extend(f.blocks.keys().map(Mark::from));
        marks.resize_with(listing.pieces.len(), || assembler.new_mark());
        code.align = 1 << f.blocks[f.entry()].align_log2.max(2);
        write::Writer { f, code, assembler, marks, compact: optimise, framed: false }.run(listing, scheduler);
        if cx.options.check {
            crate::validate_packets(&code.bytes).map_err(|error| error.in_function(f))?;
        }
        Ok(())
    }

    fn assembly(&self, f: &MachineFunction, code: &Code, symbols: &Symbols) -> String {
        crate::packet::assembly(code, symbols, f.symbol.index())
    }
}
