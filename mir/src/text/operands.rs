//! Parses an instruction's defs, opcode and operands.

use super::body::{Body, Local};
use super::implied::type_named;
use super::lexer::{Cursor, Token};
use super::print_inst::ROLES;
use crate::entities::EntityRef;
use crate::{
    Extension, FloatCond, IntCond, Opcode, Operand, PReg, Reach, RegClass, RegOperand, RegisterFile, Result, RmwOp,
    Role, Section, SpillSlot, SubReg, Traits, Type,
};

impl Body<'_, '_> {
    /// Reads an instruction up to its attributes, leaving the operands in `self.operands`.
    pub fn operation(&mut self) -> Result<Opcode> {
        let mut more = self.sees_place();
        while more {
            let def = self.place(Role::DEF)?;
            self.operands.push(def);
            more = self.p.cursor.eat(",");
            if !more {
                self.p.cursor.expect("=")?;
            }
        }
        let defs = self.operands.len();
        let name = self.p.cursor.word("an instruction")?;
        let Some(&opcode) = self.p.opcodes.get(name) else {
            return Err(self.p.cursor.reject(format!("there is no instruction `{name}`")));
        };
        if opcode.is_call() {
            self.call(opcode)?;
            return Ok(opcode);
        }
        let mut more = !self.p.cursor.at_line_end() && self.p.cursor.peek().0 != Token::Attribute;
        while more {
            if opcode == Opcode::PHI && self.p.cursor.eat("[") {
                self.operand(Opcode::COPY)?;
                self.p.cursor.expect(",")?;
                let block = self.block()?;
                self.operands.push(Operand::block(block));
                self.p.cursor.expect("]")?;
            } else {
                self.operand(opcode)?;
            }
            more = self.p.cursor.eat(",");
        }
        if matches!((opcode, self.operands.len() - defs), (Opcode::LOAD, 1) | (Opcode::STORE, 2)) {
            self.operands.push(Operand::Imm(0));
        }
        Ok(opcode)
    }

    fn call(&mut self, opcode: Opcode) -> Result<()> {
        self.operands.push(Operand::Site(self.f.sites.next_key()));
        self.operand(Opcode::CALL)?;
        self.arguments()?;
        while let Some(section) = self.p.cursor.named(Section::from_name) {
            self.operands.push(Operand::Section(section));
            self.arguments()?;
        }
        if opcode == Opcode::INVOKE {
            for word in ["to", "unwind"] {
                self.p.cursor.expect(word)?;
                let successor = self.successor()?;
                self.operands.push(successor);
            }
        }
        Ok(())
    }

    fn arguments(&mut self) -> Result<()> {
        self.p.cursor.expect("(")?;
        let mut first = true;
        while self.p.cursor.more(")", &mut first)? {
            let word = self.p.cursor.peek().1;
            // A stack object may have the name of an extension.
            let is_object = Extension::from_name(word).is_some()
                && matches!(self.locals.get(word), Some(Local::Stack(_) | Local::Label(_)));
            if !is_object && let Some(passing) = self.p.passing()? {
                self.operands.push(Operand::Pass(passing));
            }
            self.operand(Opcode::CALL)?;
        }
        Ok(())
    }

    fn successor(&mut self) -> Result<Operand> {
        let block = self.block()?;
        let weight = self.p.cursor.sees("(").then(|| self.p.cursor.bracketed(Cursor::integer)).transpose()?;
        Ok(Operand::Block(block, weight.unwrap_or(0)))
    }

    fn registers(&self) -> Result<&'static RegisterFile> {
        let missing = || self.p.cursor.reject("reading registers and classes needs the target");
        self.p.target.map(|target| target.registers()).ok_or_else(missing)
    }

    fn preg(&mut self) -> Result<PReg> {
        let name = self.p.cursor.take(Token::PReg).ok_or_else(|| self.p.cursor.expected("a physical register"))?;
        let index = self.registers()?.registers.iter().position(|reg| reg.name == &name[1..]);
        Ok(PReg(index.ok_or_else(|| self.p.cursor.reject(format!("the target has no register {name}")))? as u8))
    }

    fn subreg(&mut self) -> Result<SubReg> {
        let Some(name) = self.p.cursor.take(Token::SubReg) else { return Ok(SubReg::WHOLE) };
        let index = self.registers()?.subregs.iter().position(|sub| sub.name == &name[1..]);
        Ok(SubReg(
            index.ok_or_else(|| self.p.cursor.reject(format!("the target has no subregister {name}")))? as u8 + 1,
        ))
    }

    fn class(&mut self) -> Result<RegClass> {
        let name = self.p.cursor.word("a type or a register class")?;
        let classes = self.p.target.map_or(&[][..], |target| target.registers().classes);
        let index = classes.iter().position(|class| class.name == name);
        Ok(RegClass(index.ok_or_else(|| self.p.cursor.reject(format!("`{name}` is not a type or a class")))? as u8))
    }

    /// Whether a register or a spill slot comes next, perhaps after roles.
    fn sees_place(&self) -> bool {
        let cursor = &self.p.cursor;
        let is_role =
            |&at: &usize| cursor.kind_at(at) == Token::Word && ROLES.iter().any(|role| cursor.is_at(at, role.1));
        let at = cursor.at + (cursor.at..).take_while(is_role).count();
        match cursor.token_at(at) {
            (Token::VReg | Token::PReg, _) => true,
            (_, text) => text == "slot" && cursor.token_at(at + 1).1 == "(" && cursor.token_at(at + 3).1 == ",",
        }
    }

    fn place(&mut self, mut role: Role) -> Result<Operand> {
        while let Some((added, _)) = self.p.cursor.named(|word| ROLES.into_iter().find(|(_, name)| *name == word)) {
            role |= added;
        }
        if self.p.cursor.peek().0 == Token::PReg {
            return Ok(Operand::Phys(self.preg()?, role));
        }
        if self.p.cursor.eat("slot") {
            return self.p.cursor.bracketed(|cursor| {
                let offset = cursor.integer()?;
                cursor.expect(",")?;
                Ok(Operand::Slot(SpillSlot { offset, bytes: cursor.integer()? }, role))
            });
        }
        let name = self.p.cursor.take(Token::VReg).ok_or_else(|| self.p.cursor.expected("a register"))?;
        let Some(&vreg) = self.vregs.get(name) else {
            return Err(self.p.cursor.reject(format!("{name} is never defined")));
        };
        let sub = self.subreg()?;
        if role.contains(Role::DEF) && self.p.cursor.eat(":") {
            let ty = self.p.cursor.named(type_named);
            if let Some(ty) = ty {
                self.f.vregs[vreg].ty = ty;
                self.typed[vreg.index()] = true;
            }
            if ty.is_none() || self.p.cursor.eat(":") {
                self.f.vregs[vreg].class = Some(self.class()?);
            }
        }
        let fixed = self.p.cursor.eat("in").then(|| self.preg()).transpose()?;
        Ok(Operand::Reg(RegOperand { vreg, sub, role, fixed }))
    }

    /// Reads one operand as the text shows it, which may be several in the instruction.
    fn operand(&mut self, opcode: Opcode) -> Result<()> {
        if self.p.cursor.eat("[") {
            return self.address();
        }
        let (token, text) = self.p.cursor.peek();
        if token == Token::VReg {
            return self.place(Role::empty()).map(|operand| self.operands.push(operand));
        }
        let local = if token == Token::Word { self.locals.get(text).copied() } else { None };
        let branches =
            opcode == Opcode::PHI || opcode.row().is_some() || opcode.desc(&[]).traits.contains(Traits::TERMINATOR);
        let ends = matches!(self.p.cursor.token_at(self.p.cursor.at + 1), (Token::Attribute | Token::Newline, _))
            || matches!(self.p.cursor.token_at(self.p.cursor.at + 1).1, "," | "(" | "}");
        let operand = match (token, local) {
            (_, Some(Local::Block(..))) if branches && ends && opcode != Opcode::RET => self.successor()?,
            (_, Some(Local::Table(table))) => {
                self.p.cursor.at += 1;
                Operand::Table(table)
            }
            (Token::SubReg, _) => Operand::Sub(self.subreg()?),
            _ if text == "{" => {
                let blocks = self.blocks()?;
                Operand::Table(self.f.tables.push(blocks))
            }
            _ if self.p.cursor.sees_literal() => {
                let literal = self.p.cursor.literal()?;
                self.bare.push((self.f.num_insts(), self.operands.len(), literal, self.p.cursor.at - 1));
                Operand::None
            }
            _ => match self.p.cursor.named(|word| condition(opcode, word)) {
                Some(condition) => condition,
                None => self.value(true)?,
            },
        };
        self.operands.push(operand);
        Ok(())
    }

    /// Reads a register, a slot or a constant. A type before a place is an operand of its own, where `typed` allows.
    fn value(&mut self, typed: bool) -> Result<Operand> {
        if self.sees_place() {
            return self.place(Role::empty());
        }
        if let Some(ty) = self.p.cursor.named(type_named) {
            if typed && self.sees_place() {
                self.operands.push(Operand::Type(ty));
                return self.place(Role::empty());
            }
            if self.p.cursor.eat("undef") {
                return Ok(Operand::Undef(ty));
            }
            if self.p.cursor.eat("[") {
                return self.lanes(ty);
            }
            return Ok(Operand::Const(ty, self.number_of(ty)?));
        }
        let cursor = &mut self.p.cursor;
        let (token, text) = cursor.peek();
        let reach = Reach::from_name(text).is_some() && cursor.token_at(cursor.at + 1).0 == Token::Symbol;
        if token == Token::Symbol || reach {
            return Ok(Operand::Symbol(self.p.symbol()?, self.p.cursor.offset()?));
        }
        if cursor.eat("#") {
            return Ok(Operand::Imm(self.number_of(Type::I64)?));
        }
        let address = cursor.eat("&");
        match (cursor.word("an operand")?, self.locals.get_mut(cursor.token_at(cursor.at - 1).1)) {
            ("_", _) => Ok(Operand::None),
            (_, Some(Local::Stack(object))) => Ok(Operand::Stack(*object, cursor.offset()?)),
            (name, Some(local)) => {
                let label = (address || matches!(local, Local::Label(_))).then(|| local.label(self.f)).flatten();
                let misplaced = || cursor.reject(format!("`{name}` is not a value; a block's address is `&{name}`"));
                label.map(Operand::Label).ok_or_else(misplaced)
            }
            ("undef", _) => Err(cursor.reject("`undef` needs a type, as in `i32 undef`")),
            (name, None) => Err(cursor.reject(format!("nothing here is named `{name}`"))),
        }
    }

    /// Reads `lane, ...]`.
    fn lanes(&mut self, ty: Type) -> Result<Operand> {
        let (mut first, mut lanes) = (true, Vec::new());
        while self.p.cursor.more("]", &mut first)? {
            lanes.push(self.number_of(ty)?);
        }
        if lanes.len() != ty.lanes() as usize {
            return Err(self.p.cursor.reject(format!("{ty} has {} lanes, not {}", ty.lanes(), lanes.len())));
        }
        self.f.constant_of_lanes(ty, |lane| lanes[lane]).ok_or_else(|| {
            self.p.cursor.reject("a list holds up to 32 bytes of numbers of 8 to 64 bits; `build_vector` makes others")
        })
    }

    fn number_of(&mut self, ty: Type) -> Result<i64> {
        let cursor = &mut self.p.cursor;
        cursor.literal()?.bits(ty, self.f.word).map_err(|error| cursor.place(cursor.at - 1, error))
    }

    /// Reads `base + index*scale + offset]`, of which any part may be missing.
    fn address(&mut self) -> Result<()> {
        let (mut base, mut index, mut scale, mut offset) = (Operand::None, Operand::None, 1, 0);
        loop {
            if self.p.cursor.sees_literal() {
                offset = self.p.cursor.integer()?;
                break;
            }
            let term = self.value(false)?;
            if index != Operand::None {
                return Err(self.p.cursor.reject("an address is `[base + index*scale + offset]`"));
            } else if self.p.cursor.eat("*") {
                (index, scale) = (term, self.p.cursor.integer()?);
            } else if base == Operand::None {
                base = term;
            } else {
                index = term;
            }
            if !self.p.cursor.eat("+") && !self.p.cursor.sees("-") {
                break;
            }
        }
        self.operands.extend([Operand::Address { scale, offset }, base, index]);
        self.p.cursor.expect("]")
    }
}

fn condition(opcode: Opcode, word: &str) -> Option<Operand> {
    let float = || FloatCond::from_name(word).map(Operand::FloatCond);
    match opcode {
        Opcode::FCMP => float(),
        Opcode::ATOMIC_RMW => RmwOp::from_name(word).map(Operand::Rmw),
        _ if opcode == Opcode::ICMP || opcode.row().is_some() => {
            IntCond::from_name(word).map(Operand::IntCond).or_else(float)
        }
        _ => None,
    }
}
