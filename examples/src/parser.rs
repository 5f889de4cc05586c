//! Turns source text into bytecode, in one pass.
//!
//! Every temporary and every variable has a register to itself, so that the JIT can give each register one type.

use std::collections::HashMap;

use crate::Error;
use crate::bytecode::{Function, MAX_PARAMS, Op, Operator, Program, Reg};

type Result<T> = std::result::Result<T, Error>;

const MAX_NESTING: usize = 100;
const KEYWORDS: [&str; 6] = ["fn", "let", "if", "else", "while", "return"];
/// Loosest first.
const PRECEDENCE: [&[&str]; 7] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">="], &["^"], &["&", ">>"], &["+", "-"], &["*", "/", "%"]];
/// Each with its number of arguments.
const BUILT_IN: [(&str, Operator, usize); 4] = [
    ("print", Operator::Print, 1),
    ("len", Operator::Length, 1),
    ("str", Operator::Text, 1),
    ("array", Operator::Array, 2),
];

pub fn parse(source: &str) -> Result<Program> {
    let tokens = crate::lexer::tokens(source)?;
    let mut parser = Parser { tokens, ..Parser::default() };
    parser.declare_globals();
    parser.open("main");
    while !parser.peek().is_empty() {
        parser.statement()?;
    }
    parser.close()?;
    Ok(parser.program)
}

/// A function that is being read.
#[derive(Default)]
struct Open<'a> {
    function: Function,
    variables: Vec<(&'a str, Reg)>,
    captures: Vec<&'a str>,
}

#[derive(Default)]
struct Parser<'a> {
    tokens: Vec<(&'a str, u32)>,
    at: usize,
    nesting: usize,
    program: Program,
    globals: HashMap<&'a str, u32>,
    /// Innermost last.
    open: Vec<Open<'a>>,
}

/// What an expression names, before it is known whether it is read or assigned.
enum Place {
    Temporary(Reg),
    Variable(Reg),
    Global(u32),
    Element(Reg, Reg),
}

impl<'a> Parser<'a> {
    /// What the top level declares is global, and may be used before its declaration.
    fn declare_globals(&mut self) {
        let mut depth = 0;
        for pair in self.tokens.windows(2) {
            depth += i32::from(pair[0].0 == "{") - i32::from(pair[0].0 == "}");
            if depth == 0 && matches!(pair[0].0, "let" | "fn") {
                self.globals.insert(pair[1].0, self.program.globals.len() as u32);
                self.program.globals.push(None);
            }
        }
    }

    fn statement(&mut self) -> Result<()> {
        if self.peek() == "fn" && self.tokens[self.at + 1].0 != "(" {
            self.at += 1;
            let name = self.name()?;
            let closure = self.function(name)?;
            return self.declare(name, closure);
        } else if self.eat("if") {
            let skip = self.condition()?;
            self.block()?;
            if !self.eat("else") {
                self.land(skip);
                return Ok(());
            }
            let done = self.emit(Op::Jump { target: 0 });
            self.land(skip);
            if self.peek() == "if" {
                self.nested(Self::statement)?
            } else {
                self.block()?
            }
            self.land(done);
            return Ok(());
        } else if self.eat("while") {
            let target = self.current().function.code.len() as u32;
            let exit = self.condition()?;
            self.block()?;
            self.emit(Op::Jump { target });
            self.land(exit);
            return Ok(());
        } else if self.eat("let") {
            let name = self.name()?;
            self.expect("=")?;
            let value = self.expression()?;
            self.declare(name, value)?;
        } else if self.eat("return") {
            let value = self.expression()?;
            self.emit(Op::Return { value });
        } else {
            let place = self.postfix()?;
            if self.eat("=") {
                let from = self.expression()?;
                self.assign(place, from)?;
            }
        }
        self.expect(";")
    }

    fn declare(&mut self, name: &'a str, from: Reg) -> Result<()> {
        if self.nesting == 0 {
            return self.assign(Place::Global(self.globals[name]), from);
        }
        let variable = self.define(|to| Op::Move { to, from })?;
        self.current().variables.push((name, variable));
        Ok(())
    }

    fn assign(&mut self, place: Place, from: Reg) -> Result<()> {
        self.emit(match place {
            Place::Variable(to) => Op::Move { to, from },
            Place::Global(index) => Op::SetGlobal { index, from },
            Place::Element(array, index) => Op::SetIndex { array, index, from },
            Place::Temporary(_) => {
                return Err(self.error("only an element, a global or an own variable can be assigned"));
            }
        });
        Ok(())
    }

    fn block(&mut self) -> Result<()> {
        self.expect("{")?;
        let outer = self.current().variables.len();
        while !self.eat("}") {
            self.nested(Self::statement)?;
        }
        self.current().variables.truncate(outer);
        Ok(())
    }

    /// Reads a condition, and gives the jump that is taken when it fails.
    fn condition(&mut self) -> Result<usize> {
        let value = self.expression()?;
        Ok(self.emit(Op::JumpIfZero { value, target: 0 }))
    }

    fn expression(&mut self) -> Result<Reg> {
        self.nested(|parser| parser.binary(0))
    }

    fn binary(&mut self, level: usize) -> Result<Reg> {
        let Some(marks) = PRECEDENCE.get(level) else { return self.unary() };
        let mut a = self.binary(level + 1)?;
        while let Some(&mark) = marks.iter().find(|mark| self.eat(mark)) {
            if matches!(mark, "&&" | "||") {
                let to = self.define(|to| Op::Move { to, from: a })?;
                let value = if mark == "||" { self.not(a)? } else { a };
                let skip = self.emit(Op::JumpIfZero { value, target: 0 });
                let from = self.binary(level + 1)?;
                self.emit(Op::Move { to, from });
                self.land(skip);
                a = to;
                continue;
            }
            let b = self.binary(level + 1)?;
            let operator = match mark {
                "+" => Operator::Add,
                "-" => Operator::Sub,
                "*" => Operator::Mul,
                "/" => Operator::Div,
                "%" => Operator::Rem,
                "&" => Operator::And,
                "^" => Operator::Xor,
                ">>" => Operator::Shr,
                "<" | ">" => Operator::Less,
                "<=" | ">=" => Operator::LessOrEqual,
                _ => Operator::Equal,
            };
            a = if matches!(mark, ">" | ">=") { self.apply(operator, b, a)? } else { self.apply(operator, a, b)? };
            if mark == "!=" {
                a = self.not(a)?;
            }
        }
        Ok(a)
    }

    fn unary(&mut self) -> Result<Reg> {
        if self.eat("!") {
            let value = self.nested(Self::unary)?;
            self.not(value)
        } else if self.eat("-") {
            let (zero, value) = (self.int(0)?, self.nested(Self::unary)?);
            self.apply(Operator::Sub, zero, value)
        } else {
            let place = self.postfix()?;
            self.read(place)
        }
    }

    fn postfix(&mut self) -> Result<Place> {
        let mut place = self.primary()?;
        loop {
            if self.eat("[") {
                place = Place::Element(self.read(place)?, self.expression()?);
                self.expect("]")?;
            } else if self.eat("(") {
                let (mut values, arguments) = ([self.read(place)?; 1 + MAX_PARAMS], self.arguments(Self::expression)?);
                values[1..=arguments.len()].copy_from_slice(&arguments);
                place = Place::Temporary(self.define(|to| Op::Call { to, count: arguments.len() as u8, values })?);
            } else {
                return Ok(place);
            }
        }
    }

    fn primary(&mut self) -> Result<Place> {
        let token = self.peek();
        let value = if self.eat("(") {
            let value = self.expression()?;
            self.expect(")")?;
            value
        } else if self.eat("[") {
            let elements = self.list("]", Self::expression)?;
            let length = self.int(elements.len() as i64)?;
            let array = self.apply(Operator::Array, length, length)?;
            for (from, index) in elements.into_iter().zip(0..) {
                let index = self.int(index)?;
                self.emit(Op::SetIndex { array, index, from });
            }
            array
        } else if self.eat("fn") {
            self.function("closure")?
        } else if let Some(&(_, operator, count)) = BUILT_IN.iter().find(|(name, ..)| self.eat(name)) {
            self.expect("(")?;
            let arguments = self.arguments(Self::expression)?;
            if arguments.len() != count {
                return Err(self.error(&format!("{token} takes {count}, not {} arguments", arguments.len())));
            }
            self.apply(operator, arguments[0], arguments[count - 1])?
        } else if token.starts_with('"') {
            self.at += 1;
            let index = self.program.globals.len() as u32;
            self.program.globals.push(Some(token.trim_matches('"').to_owned()));
            self.read(Place::Global(index))?
        } else if token.starts_with(|c: char| c.is_ascii_digit()) {
            self.at += 1;
            let value = token.parse().ok().filter(|&value: &i64| value < 1 << 62);
            self.int(value.ok_or_else(|| self.error(&format!("`{token}` is not an integer of 63 bits")))?)?
        } else {
            let name = self.name()?;
            return self.resolve(name);
        };
        Ok(Place::Temporary(value))
    }

    /// A closure holds a copy of each outer variable that it names.
    fn resolve(&mut self, name: &'a str) -> Result<Place> {
        let variable = |open: &Open<'_>| open.variables.iter().rfind(|(known, _)| *known == name).map(|&(_, reg)| reg);
        if let Some(reg) = variable(self.current()) {
            return Ok(Place::Variable(reg));
        }
        if self.open.iter().all(|open| variable(open).is_none()) {
            let global = self.globals.get(name).ok_or_else(|| self.error(&format!("`{name}` is not declared")))?;
            return Ok(Place::Global(*global));
        }
        let captures = &mut self.current().captures;
        if !captures.contains(&name) {
            captures.push(name);
        }
        let index = captures.iter().take_while(|known| **known != name).count() as u16;
        self.define(|to| Op::Capture { to, index }).map(Place::Temporary)
    }

    fn function(&mut self, name: &str) -> Result<Reg> {
        self.expect("(")?;
        let params = self.arguments(Self::name)?;
        self.open(name);
        let open = self.current();
        (open.function.params, open.function.registers) = (params.len(), 1 + params.len());
        open.variables.extend(params.into_iter().zip(1..));
        self.block()?;
        let captures = self.close()?;
        let number = self.int(self.program.functions.len() as i64 - 1)?;
        let closure = self.apply(Operator::Closure, number, number)?;
        for (name, index) in captures.into_iter().zip(0..) {
            let from = self.resolve(name).and_then(|place| self.read(place))?;
            self.emit(Op::SetCapture { closure, index, from });
        }
        Ok(closure)
    }

    fn open(&mut self, name: &str) {
        let function = Function { name: name.to_owned(), registers: 1, ..Function::default() };
        self.open.push(Open { function, ..Open::default() });
    }

    /// Ends a function, and gives the names that it captures.
    fn close(&mut self) -> Result<Vec<&'a str>> {
        let value = self.int(0)?;
        self.emit(Op::Return { value });
        let Open { function, captures, .. } = self.open.pop().expect("a function is open");
        self.program.functions.push(Function { captures: captures.len(), ..function });
        Ok(captures)
    }

    fn arguments<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.list(")", item)?;
        if items.len() > MAX_PARAMS {
            Err(self.error(&format!("{MAX_PARAMS} arguments are the most")))
        } else {
            Ok(items)
        }
    }

    fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, part: fn(&mut Self) -> Result<T>) -> Result<T> {
        self.nesting += 1;
        let result = if self.nesting > MAX_NESTING { Err(self.error("this is nested too deeply")) } else { part(self) };
        self.nesting -= 1;
        result
    }

    fn read(&mut self, place: Place) -> Result<Reg> {
        match place {
            Place::Temporary(reg) | Place::Variable(reg) => Ok(reg),
            Place::Global(index) => self.define(|to| Op::Global { to, index }),
            Place::Element(array, index) => self.apply(Operator::Index, array, index),
        }
    }

    fn int(&mut self, value: i64) -> Result<Reg> {
        self.define(|to| Op::Int { to, value })
    }

    fn not(&mut self, value: Reg) -> Result<Reg> {
        let zero = self.int(0)?;
        self.apply(Operator::Equal, value, zero)
    }

    fn apply(&mut self, operator: Operator, a: Reg, b: Reg) -> Result<Reg> {
        self.define(|to| Op::Apply { to, operator, a, b })
    }

    /// Emits an op that writes a new register.
    fn define(&mut self, op: impl FnOnce(Reg) -> Op) -> Result<Reg> {
        let to =
            Reg::try_from(self.current().function.registers).map_err(|_| self.error("this function is too long"))?;
        self.current().function.registers += 1;
        self.emit(op(to));
        Ok(to)
    }

    fn emit(&mut self, op: Op) -> usize {
        let line = self.line();
        let function = &mut self.current().function;
        function.code.push(op);
        function.lines.push(line);
        function.code.len() - 1
    }

    /// Points an earlier jump at the next op.
    fn land(&mut self, jump: usize) {
        let code = &mut self.current().function.code;
        let here = code.len() as u32;
        if let Op::Jump { target } | Op::JumpIfZero { target, .. } = &mut code[jump] {
            *target = here;
        }
    }

    fn current(&mut self) -> &mut Open<'a> {
        self.open.last_mut().expect("a function is open")
    }

    fn name(&mut self) -> Result<&'a str> {
        let name = self.peek();
        let reserved = KEYWORDS.contains(&name) || BUILT_IN.iter().any(|(known, ..)| *known == name);
        if reserved || !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            return Err(self.error(&format!("expected a name or a value, not `{name}`")));
        }
        self.at += 1;
        Ok(name)
    }

    fn peek(&self) -> &'a str {
        self.tokens[self.at].0
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error(&format!("expected `{token}`, not `{}`", self.peek()))) }
    }

    fn line(&self) -> u32 {
        self.tokens[self.at.saturating_sub(1)].1
    }

    fn error(&self, message: &str) -> Error {
        Error { line: self.line(), message: message.to_owned() }
    }
}
