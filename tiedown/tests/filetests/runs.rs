//! Turns `run` lines into a function `@test` that makes the calls and observes the results.

use std::fmt::Write;

use tiedown::mir::interpret::Value;
use tiedown::mir::{Module, Passing, Scalar, Type};
use tiedown::{Error, Result};
use tiedown_properties::run::Trace;

#[derive(Clone)]
pub struct Program<'a> {
    pub text: String,
    word: Type,
    /// Each `run` line with the results that it expects.
    runs: Vec<(&'a str, Vec<Value>)>,
    traps: bool,
    registers: usize,
}

/// One program for the lines that return, and one for each line that traps.
pub fn programs<'a>(module: &Module, lines: &[&'a str]) -> Result<Vec<Program<'a>>> {
    let (trapping, returning): (Vec<&str>, _) = lines.iter().partition(|line| line.ends_with("-> trap"));
    let groups = trapping.chunks(1).map(|line| (line, true)).chain([(&returning[..], false)]);
    let program = |(lines, traps): (&[&'a str], bool)| {
        let text = "function @test() {\nresult = stack 8192 align(8)\n".to_owned();
        let mut program = Program { text, word: module.word, runs: Vec::new(), traps, registers: 0 };
        for line in lines {
            program.add(module, line).map_err(|error| error.context(format!("`run: {line}`")))?;
        }
        program.text += "ret\n}\n";
        Ok(program)
    };
    groups.filter(|(lines, _)| !lines.is_empty()).map(program).collect()
}

/// Splits at the commas that are outside `<...>`.
fn items(list: &str) -> Vec<&str> {
    let mut inside = false;
    let pieces = list.split(|c| {
        inside = c == '<' || inside && c != '>';
        c == ',' && !inside
    });
    pieces.map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

fn lane_bits(text: &str, ty: Type) -> Option<u128> {
    let (negative, digits) = text.strip_prefix('-').map_or((false, text), |digits| (true, digits));
    let magnitude = match (digits.strip_prefix("0x"), ty.scalar()) {
        (Some(hex), _) => u128::from_str_radix(&hex.replace('_', ""), 16).ok()?,
        (_, Scalar::F32) => return text.parse::<f32>().ok().map(|value| value.to_bits().into()),
        (_, Scalar::F64) => return text.parse::<f64>().ok().map(|value| value.to_bits().into()),
        _ => text.parse::<bool>().map(u128::from).or(digits.replace('_', "").parse()).ok()?,
    };
    Some(if negative { magnitude.wrapping_neg() } else { magnitude })
}

fn value(text: &str, ty: Type, word: Type) -> Result<Value> {
    let lanes: Option<Vec<_>> = items(text.trim_matches(['<', '>'])).iter().map(|lane| lane_bits(lane, ty)).collect();
    let lanes = lanes.filter(|lanes| lanes.len() == ty.lanes() as usize);
    let lanes = lanes.ok_or_else(|| Error::new(format!("`{text}` is not a value of type {ty}")))?;
    Ok(Value::from_lanes(ty, word, |lane| lanes[lane]))
}

impl<'a> Program<'a> {
    fn add(&mut self, module: &Module, line: &'a str) -> Result<()> {
        let (call, results) = line.split_once("->").unwrap_or((line, ""));
        let parts = call.trim().strip_prefix('@').and_then(|call| call.strip_suffix(')')?.split_once('('));
        let (name, args) = parts.ok_or_else(|| Error::new("expected `@name(arguments) -> results`"))?;
        let f =
            module.functions.iter().find(|f| f.name == name).ok_or_else(|| Error::new("there is no such function"))?;
        let (signature, args, results) = (&f.signature, items(args), items(results));
        if args.len() != signature.params.len() || results.len() != signature.results.len() && !self.traps {
            return Err(Error::new("the arguments or the results are not as many as the signature has"));
        }
        let mut operands = Vec::new();
        for (&arg, param) in args.iter().zip(&signature.params) {
            let operand =
                if arg.starts_with('@') { arg.to_owned() } else { self.make(&value(arg, param.ty, self.word)?) };
            operands.push(match param.passing {
                Passing::Value => operand,
                Passing::ByVal { size, align } => format!("byval({size}, {align}) {operand}"),
                Passing::Extended(extension) => format!("{extension} {operand}"),
                Passing::Split => format!("split {operand}"),
                Passing::ResultAddress => format!("sret {operand}"),
                Passing::Members { count, align } => format!("members({count}, {align}) {operand}"),
            });
        }
        let names: Vec<_> = signature.results.iter().map(|_| self.register()).collect();
        let defs: Vec<_> = names.iter().zip(&signature.results).map(|(name, ty)| format!("{name}:{ty}")).collect();
        let assign = if defs.is_empty() { String::new() } else { defs.join(", ") + " = " };
        let variadic = if signature.variadic { " !variadic" } else { "" };
        self.line(format!("{assign}call @{name}({}) !conv({}){variadic}", operands.join(", "), signature.conv));
        for (name, ty) in names.iter().zip(&signature.results) {
            self.line(format!("store {name}, result !align(8)"));
            for offset in (0..ty.bytes(self.word)).step_by(8) {
                let bits = self.define(Type::I64, format!("load result, {offset} !align(8)"));
                self.line(format!("call @observe({bits}) !leaf"));
            }
        }
        let expected = results.iter().zip(&signature.results).filter(|_| !self.traps);
        self.runs.push((line, expected.map(|(text, &ty)| value(text, ty, self.word)).collect::<Result<_>>()?));
        Ok(())
    }

    /// An operand that holds `value`.
    fn make(&mut self, value: &Value) -> String {
        let ty = value.ty();
        let mut lane = |&bits: &u128| match ty.lane() {
            Type::I128 => self.define(Type::I128, format!("concat i64 {}, i64 {}", bits as u64, bits >> 64)),
            lane => format!("{lane} {bits:#x}"),
        };
        let lanes = value.lanes().iter().map(&mut lane).collect::<Vec<_>>().join(", ");
        if ty.is_vector() { self.define(ty, format!("build_vector {lanes}")) } else { lanes }
    }

    fn register(&mut self) -> String {
        self.registers += 1;
        format!("%{}", self.registers)
    }

    fn define(&mut self, ty: Type, operation: String) -> String {
        let name = self.register();
        self.line(format!("{name}:{ty} = {operation}"));
        name
    }

    fn line(&mut self, line: String) {
        writeln!(self.text, "{line}").unwrap();
    }

    pub fn check(&self, trace: &Trace) -> Result<()> {
        let bytes: Vec<u8> = trace.observed.iter().flat_map(|word| word.to_le_bytes()).collect();
        let mut rest = &bytes[..];
        for (line, results) in &self.runs {
            for expected in results {
                let found = rest.split_off(..expected.ty().bytes(self.word).next_multiple_of(8) as usize);
                let found = found.ok_or_else(|| Error::new(format!("`run: {line}` traps or crashes")))?;
                let found = Value::from_bytes(expected.ty(), found, self.word);
                if !expected.agrees_with(&found) {
                    return Err(Error::new(format!("`run: {line}` gives {found} ({:#x})", found.bits())));
                }
            }
        }
        let (line, _) = self.runs[self.runs.len() - 1];
        match (trace.trapped, self.traps) {
            (true, false) => Err(Error::new(format!("`run: {line}` or an earlier line traps or crashes"))),
            (false, true) => Err(Error::new(format!("`run: {line}` does not trap"))),
            _ => Ok(()),
        }
    }
}
