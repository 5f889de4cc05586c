//! Adds a pass to the pipeline. It counts the iterations of every loop, as a JIT's first tier might to find hot code.

use tiedown::mir::text::parse_module;
use tiedown::mir::{
    Changed, Flags, MachineFunction, Opcode, Operand, OptLevel, Pass, PassContext, Result, Stage, Symbol, Type,
};
use tiedown::{Batch, Jit, Pipeline};

/// Adds one to the `i64` at `counter` at the top of every loop.
struct CountIterations {
    counter: Symbol,
}

impl Pass for CountIterations {
    fn name(&self) -> &'static str {
        "count-iterations"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (_, _, loops) = cx.analyses.loops(f);
        let (address, offset) = (Operand::Symbol(self.counter, 0), Operand::Imm(0));
        for header in loops.iter().map(|found| loops.header(found)) {
            let (old, new) = (f.new_vreg(Type::I64), f.new_vreg(Type::I64));
            let increment = [
                (Opcode::LOAD, [Operand::def(old), address, offset], Flags::aligned(8)),
                (Opcode::ADD, [Operand::def(new), old.into(), Operand::Const(Type::I64, 1)], Flags::NONE),
                (Opcode::STORE, [new.into(), address, offset], Flags::aligned(8)),
            ];
            // A block's phis come first.
            let start = f.phis(header).len();
            let pos = f[f.insts(header)[start]].pos;
            for (index, (opcode, operands, flags)) in increment.into_iter().enumerate() {
                let inst = f.new_inst(opcode, &operands, flags, pos);
                f.insert(header, start + index, inst);
            }
        }
        // No edge changed, so the loops that were just found stay cached for the next pass.
        Ok(if loops.is_empty() { Changed::Nothing } else { Changed::Instructions })
    }
}

const PROGRAM: &str = "
data @iterations align(8) writable { i64 0 }

; Follows the Collatz sequence from %start to 1, and reads the counter.
function @collatz(%start: i64) -> i64 {
entry:
    jump loop
loop:
    %n:i64 = phi [%start, entry], [%next, loop]
    %half = udiv %n, 2
    %triple = mul %n, 3
    %more = add %triple, 1
    %odd:i1 = trunc %n
    %next = select %odd, %more, %half
    %done = icmp %next, 1, eq
    branch %done, exit, loop
exit:
    %count:i64 = load @iterations, 0
    ret %count
}";

fn main() -> Result<()> {
    let module = parse_module(PROGRAM, &[])?;
    let counter = module.symbols.find("iterations").expect("the program defines it");

    let mut pipeline = Pipeline::host(OptLevel::O2);
    pipeline.insert_before("simplify", move || CountIterations { counter })?;
    println!("passes: {}", pipeline.passes().collect::<Vec<_>>().join(", "));

    let jit = Jit::new()?;
    let loaded = jit.load(&module, &pipeline.compile_module(&module, Batch::default())?)?;
    let scope = jit.enter();
    // SAFETY: this is the signature in the program, whose code touches only its own data.
    let collatz = unsafe { scope.get::<extern "C" fn(i64) -> i64>(loaded.find("collatz").expect("it is defined"))? };
    let iterations = collatz(27);
    println!("27 reaches 1 after {iterations} iterations");
    assert_eq!(iterations, 111);
    Ok(())
}
