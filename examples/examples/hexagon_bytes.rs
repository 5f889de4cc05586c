//! Compiles for another processor, and shows the packets. It needs the `hexagon` feature.

use tiedown::mir::builder::Builder;
use tiedown::mir::{Linkage, Signature, SymbolData, SymbolKind, Symbols, Type};
use tiedown::{Context, Options, Pipeline};

fn main() -> tiedown::Result<()> {
    let target = tiedown::target("hexagon")?;
    let mut symbols = Symbols::default();
    let symbol = symbols.declare(SymbolData::new("dot", SymbolKind::Function, Linkage::Export))?;

    // The dot product of two pairs of integers.
    let mut b = Builder::new(target.abi().word);
    b.start("dot", symbol, &Signature::new(&[Type::PTR, Type::PTR], &[Type::I32]));
    let [first, second] = [0, 4].map(|offset| {
        let (x, y) = (b.load(Type::I32, b.param(0), offset), b.load(Type::I32, b.param(1), offset));
        b.mul(x, y)
    });
    let sum = b.add(first, second);
    b.ret(&[sum]);

    let mut context = Context::new(&Pipeline::new(target, Options::default()));
    let code = &context.compile(b.finish()?)?.code;
    assert!(code.relocs.is_empty(), "the bytes run as they are");
    println!("{:02x?}", code.bytes);
    print!("{}", context.assembly(&symbols).unwrap_or_default());
    Ok(())
}
