//! Random functions made of the shapes that x86-64 selection folds, with garbage above their narrow integers.

use std::fmt::Write;

const BUFFER: u64 = 96;
const INT_CONDS: [&str; 10] = ["eq", "ne", "slt", "sge", "sgt", "sle", "ult", "uge", "ugt", "ule"];
const FLOAT_CONDS: [&str; 14] =
    ["oeq", "ogt", "oge", "olt", "ole", "one", "ord", "uno", "ueq", "ugt", "uge", "ult", "ule", "une"];
const WIDTHS: [u32; 6] = [8, 16, 32, 32, 64, 64];

pub struct Random(pub u64);

impl Random {
    /// SplitMix64.
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.next() % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// A number that is likely to lie at the edge of some encoding.
    pub fn number(&mut self) -> i64 {
        let bit = 1i64 << self.below(64);
        let edge = 1i64 << self.pick(&[7, 8, 15, 16, 31, 32, 63]);
        let (small, any) = (self.below(21) as i64 - 2, self.next() as i64);
        self.pick(&[0, 1, -1, small, small, bit, !bit, bit.wrapping_sub(1), edge, edge.wrapping_sub(1), any, any >> 40])
    }
}

struct Generator {
    random: Random,
    text: String,
    names: u32,
    block: String,
    /// The values that dominate this point, with their types.
    values: Vec<(String, String)>,
}

/// A module whose `@f` takes three `i64`s and returns a hash of all that it computed.
pub fn module(seed: u64) -> String {
    let values = ["%x", "%y", "%z"].map(|name| ("i64".to_string(), name.to_string())).into();
    let mut g = Generator { random: Random(seed), text: String::new(), names: 0, block: "entry".into(), values };
    g.line(format!("local data @global writable {{ \"{}\" }}", "-".repeat(BUFFER as usize)));
    g.line("function @same(%v: i32) -> i32 {\n%w:i64 = sext %v\n%t:i64 = xor %w, 0x500000000\n%r:i32 = trunc %t\nret %r\n}");
    g.line(format!("function @f(%x: i64, %y: i64, %z: i64) -> i64 {{\nlocal = stack {BUFFER}\nsum = stack 8\nentry:"));
    g.line("store %x, sum, 0");
    for offset in (0..BUFFER).step_by(8) {
        let from = g.random.pick(&["%x", "%y", "%z"]);
        g.line(format!("store {from}, local, {offset}"));
    }
    g.line(format!("memcpy @global, local, i64 {BUFFER}"));
    g.statements(2);
    for place in (0..BUFFER).step_by(8).flat_map(|offset| [("local", offset), ("@global", offset)]) {
        let word = g.def("i64", format!("load {}, {}", place.0, place.1));
        g.observe(64, &word);
    }
    g.line("%result:i64 = load sum, 0\nret %result\n}");
    g.text
}

impl Generator {
    fn line(&mut self, line: impl AsRef<str>) {
        writeln!(self.text, "{}", line.as_ref()).unwrap();
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn def(&mut self, ty: &str, rest: String) -> String {
        let name = self.name("%v");
        self.line(format!("{name}:{ty} = {rest}"));
        name
    }

    /// Sometimes offers a value for other uses, which then must keep it from being folded away.
    fn offer(&mut self, ty: &str, value: String) -> String {
        if self.random.below(4) == 0 {
            self.values.push((ty.into(), value.clone()));
        }
        value
    }

    fn known(&mut self, ty: &str) -> Option<String> {
        let fitting: Vec<_> = self.values.iter().filter(|value| value.0 == ty).collect();
        (!fitting.is_empty()).then(|| self.random.pick(&fitting).1.clone())
    }

    fn label(&mut self, block: &str) {
        self.line(format!("{block}:"));
        self.block = block.into();
    }

    fn observe(&mut self, bits: u32, value: &str) {
        let extend = if bits == 64 { "copy" } else { self.random.pick(&["zext", "zext", "sext"]) };
        let wide = self.def("i64", format!("{extend} {value}"));
        let old = self.def("i64", "load sum, 0".into());
        let turned = self.def("i64", format!("rotl {old}, 5"));
        let new = self.def("i64", format!("add {turned}, {wide}"));
        self.line(format!("store {new}, sum, 0"));
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..2 + self.random.below(4) {
            let bits = self.random.pick(&WIDTHS);
            match self.random.below(if depth == 0 { 6 } else { 9 }) {
                0 => {
                    let (value, place) = (self.int(bits, 2), self.place());
                    self.line(format!("store {value}, {place}"));
                }
                1 => {
                    let (place, ty) = (self.place(), format!("i{bits}"));
                    let old = self.def(&ty, format!("load {place}"));
                    let (op, other) = (self.random.pick(&["add", "sub", "and", "or", "xor"]), self.int(bits, 1));
                    let (a, b) = self.random.pick(&[(&old, &other), (&old, &other), (&other, &old)]);
                    let new = self.def(&ty, format!("{op} {a}, {b}"));
                    self.line(format!("store {new}, {place}"));
                }
                2 => self.store_constants(),
                6 | 7 => self.diamond(bits, depth - 1),
                8 => self.repeat(bits, depth - 1),
                _ => {
                    let value = self.int(bits, 3);
                    self.observe(bits, &value);
                }
            }
        }
    }

    fn diamond(&mut self, bits: u32, depth: u32) {
        let (condition, [yes, no, join]) = (self.condition(3), ["yes", "no", "join"].map(|kind| self.name(kind)));
        self.line(format!("branch {condition}, {yes}, {no}"));
        let [first, second] = [yes, no].map(|arm| {
            let outer = self.values.len();
            self.label(&arm);
            if self.random.below(2) == 0 {
                self.statements(depth);
            }
            let value = self.int(bits, 1);
            self.line(format!("jump {join}"));
            self.values.truncate(outer);
            format!("[{value}, {}]", self.block)
        });
        self.label(&join);
        let merged = self.def(&format!("i{bits}"), format!("phi {first}, {second}"));
        self.observe(bits, &merged);
        self.values.push((format!("i{bits}"), merged));
    }

    fn repeat(&mut self, bits: u32, depth: u32) {
        let (ty, start) = (format!("i{bits}"), self.int(bits, 1));
        let (before, [head, latch, exit]) = (self.block.clone(), ["head", "latch", "exit"].map(|kind| self.name(kind)));
        let [left, next] = ["%left", "%next"].map(|kind| self.name(kind));
        self.line(format!("jump {head}"));
        self.label(&head);
        let count = self.def("i32", format!("phi [3, {before}], [{left}, {latch}]"));
        let carried = self.def(&ty, format!("phi [{start}, {before}], [{next}, {latch}]"));
        self.line(format!("{left}:i32 = add {count}, -1"));
        self.observe(bits, &carried);
        self.values.extend([("i32".into(), count), (ty.clone(), carried.clone())]);
        self.statements(depth);
        let step = self.int(bits, 1);
        let rest = self.random.pick(&[&format!("add {carried}, {step}"), &format!("copy {step}")]).clone();
        self.line(format!("{next}:{ty} = {rest}\njump {latch}"));
        self.label(&latch);
        let again = self.def("i1", format!("icmp {left}, 0, ne"));
        self.line(format!("branch {again}, {head}, {exit}"));
        self.label(&exit);
    }

    /// An address and an offset, with at least eight bytes of a buffer behind them.
    fn place(&mut self) -> String {
        let mut pointer = self.known("ptr").filter(|_| self.random.below(3) == 0).unwrap_or_default();
        if pointer.is_empty() {
            pointer = self.random.pick(&["local", "@global", "local+8", "@global+3"]).into();
            if self.random.below(2) == 0 {
                let (bits, shift) = (self.random.pick(&[8, 32]), self.random.below(5));
                let any = self.int(bits, 0);
                let small = self.def(&format!("i{bits}"), format!("and {any}, 3"));
                let mut index = self.def("i64", format!("zext {small}"));
                if self.random.below(3) == 0 {
                    index = self.def("i64", format!("add {index}, 1"));
                }
                let scaled = self.def("i64", format!("shl {index}, {shift}"));
                pointer = self.def("ptr", format!("ptr_add {pointer}, {scaled}"));
            }
            if self.random.below(3) == 0 {
                pointer = self.def("ptr", format!("ptr_add {pointer}, 5"));
            }
            pointer = self.offer("ptr", pointer);
        }
        format!("{pointer}, {}", self.random.below(8))
    }

    fn constant(&mut self, bits: u32) -> String {
        format!("i{bits} {}", self.random.number() << (64 - bits) >> (64 - bits))
    }

    fn int(&mut self, bits: u32, depth: u32) -> String {
        let ty = format!("i{bits}");
        let rest = match self.random.below(if depth == 0 { 4 } else { 22 }) {
            0 => return self.constant(bits),
            1 | 2 if let Some(value) = self.known(&ty) => return value,
            1 => format!("trunc {}", self.known("i64").unwrap()),
            2 | 3 => format!("load {}", self.place()),
            _ => self.operation(bits, depth - 1),
        };
        let value = self.def(&ty, rest);
        self.offer(&ty, value)
    }

    fn operation(&mut self, bits: u32, depth: u32) -> String {
        let (ty, a) = (format!("i{bits}"), self.int(bits, depth));
        let (op, b) = match self.random.below(24) {
            0..=2 => (self.random.pick(&["add", "add", "sub", "mul", "and", "or", "xor"]), self.constant(bits)),
            3..=5 => (self.random.pick(&["add", "add", "sub", "mul", "and", "or", "xor"]), self.int(bits, depth)),
            6 | 7 => {
                let amounts = [self.random.below(4), self.random.below(bits.into()), 8].map(|n| n.to_string());
                let amount = if self.random.below(3) == 0 {
                    self.amount(bits)
                } else {
                    self.random.pick(&amounts.each_ref()).clone()
                };
                (self.random.pick(&["shl", "shl", "lshr", "lshr", "ashr", "rotl", "rotr"]), amount)
            }
            8 => (self.random.pick(&["smin", "smax", "umin", "umax", "umulh", "smulh"]), self.int(bits, depth)),
            9 => {
                return format!(
                    "{} {a}",
                    self.random.pick(&["abs", "clz", "ctz", "popcnt", "bswap"][..4 + usize::from(bits > 8)])
                );
            }
            10 => {
                let any = self.int(bits, depth);
                let positive = self.def(&ty, format!("and {any}, 0x7e"));
                let divisor = self.def(&ty, format!("or {positive}, 1"));
                let mut ops = self.random.pick(&[["udiv", "urem"], ["sdiv", "srem"], ["udiv", "srem"]]);
                ops.rotate_left(self.random.below(2) as usize);
                let [first, second] = ops.map(|op| self.def(&ty, format!("{op} {a}, {divisor}")));
                return format!("sub {first}, {second}");
            }
            11 | 12 => {
                let b = self.int(bits, depth);
                return format!("select {}, {a}, {b}", self.condition(depth + 1));
            }
            13 => return format!("{} {}", self.random.pick(&["zext", "sext"]), self.condition(depth + 1)),
            14..=16 => {
                let other = self.random.pick(&WIDTHS);
                let op = if other > bits {
                    "trunc"
                } else if other == bits {
                    "copy"
                } else {
                    self.random.pick(&["zext", "sext"])
                };
                return format!("{op} {}", self.int(other, depth));
            }
            20 => return self.assemble_bytes(bits),
            21 => {
                let up = self.random.pick(&[bits / 2, bits - 8, bits * 3 / 4]);
                let down = self.random.pick(&[up, up, up.saturating_sub(2), up + 1]);
                return format!("ashr {}, {down}", self.def(&ty, format!("shl {a}, {up}")));
            }
            22 => {
                let (down, mask) =
                    (self.random.below(bits.into()), (1u64 << self.random.below(bits.min(32).into())) - 1);
                let shifted = self.def(&ty, format!("lshr {a}, {down}"));
                return format!("shl {}, {}", self.def(&ty, format!("and {shifted}, {mask}")), self.random.below(9));
            }
            23 => {
                let condition = self.condition(1);
                (self.random.pick(&["add", "sub"]), self.def(&ty, format!("zext {condition}")))
            }
            17 => ("and", self.mask(bits, &a)),
            18 if bits == 32 => return format!("call @same({a})"),
            _ if bits < 32 => return format!("fptosi {}", self.float(64, depth)),
            _ => {
                let value = self.float(bits, depth + 1);
                if self.random.below(3) == 0 {
                    return format!("{} {value}", self.random.pick(&["fptosi", "fptoui"]));
                }
                let (nan, raw) =
                    (self.def("i1", format!("fcmp {value}, {value}, uno")), self.def(&ty, format!("bitcast {value}")));
                return format!("select {nan}, 1, {raw}");
            }
        };
        format!("{op} {a}, {b}")
    }

    /// Stores that are mostly side by side, and sometimes overlap.
    fn store_constants(&mut self) {
        let (buffer, mut offset) = (self.random.pick(&["local", "@global"]), self.random.below(32));
        for _ in 0..2 + self.random.below(5) {
            let bits = self.random.pick(&WIDTHS);
            let value = if self.random.below(2) == 0 { format!("i{bits} 0") } else { self.constant(bits) };
            self.line(format!("store {value}, {buffer}, {offset}"));
            offset += u64::from(bits / 8 - u32::from(self.random.below(6) == 0));
        }
    }

    /// An integer from bytes in either order, sometimes with one out of place.
    fn assemble_bytes(&mut self, bits: u32) -> String {
        let (ty, count, big) =
            (format!("i{bits}"), u64::from(bits / 8) >> self.random.below(2), self.random.below(2) == 0);
        let parts = (0..count).filter(|_| bits > 8).map(|n| {
            let offset = n + u64::from(self.random.below(12) == 0);
            let byte = self.def("i8", format!("load local, {offset}"));
            let (wide, shift) = (self.def(&ty, format!("zext {byte}")), 8 * if big { count - 1 - n } else { n });
            if shift == 0 { wide } else { self.def(&ty, format!("shl {wide}, {shift}")) }
        });
        let whole = parts.collect::<Vec<_>>().into_iter().reduce(|a, b| self.def(&ty, format!("or {a}, {b}")));
        format!("copy {}", whole.as_deref().unwrap_or("0"))
    }

    fn amount(&mut self, bits: u32) -> String {
        let any = self.int(bits, 0);
        let mask = self.random.pick(&[bits - 1, bits / 2 - 1, 127]);
        if self.random.below(2) == 0 { any } else { self.def(&format!("i{bits}"), format!("and {any}, {mask}")) }
    }

    /// A mask that has an instruction of its own.
    fn mask(&mut self, bits: u32, value: &str) -> String {
        let (ty, any) = (format!("i{bits}"), self.int(bits, 0));
        let count = self.def(&ty, format!("and {any}, {}", bits - 1));
        let rest = match self.random.below(5) {
            0 => format!("xor {any}, -1"),
            1 => format!("add {value}, -1"),
            2 => format!("shl 1, {any}"),
            3 => format!("add {}, -1", self.def(&ty, format!("shl 1, {count} !unchecked"))),
            _ => format!("xor {}, -1", self.def(&ty, format!("shl -1, {count} !unchecked"))),
        };
        self.def(&ty, rest)
    }

    fn condition(&mut self, depth: u32) -> String {
        let (bits, cond, depth) = (self.random.pick(&WIDTHS), self.random.pick(&INT_CONDS), depth.saturating_sub(1));
        let (ty, zero_or_not) = (format!("i{bits}"), self.random.pick(&["eq", "ne"]));
        let rest = match self.random.below(if depth == 0 { 8 } else { 13 }) {
            0 if let Some(value) = self.known("i1") => return value,
            0 | 1 => format!("icmp {}, {}, {cond}", self.int(bits, depth), self.int(bits, depth)),
            2 => format!("icmp {}, {ty} {}, {cond}", self.int(bits, depth), self.random.pick(&[0, 0, 1, -1])),
            3 | 4 => {
                let value = self.int(bits, depth);
                let mask = if self.random.below(3) == 0 { self.mask(bits, &value) } else { self.constant(bits) };
                format!("icmp {}, 0, {zero_or_not}", self.def(&ty, format!("and {value}, {mask}")))
            }
            5 => {
                let (a, b) = (self.float(bits.max(32), depth), self.float(bits.max(32), depth));
                format!("fcmp {a}, {b}, {}", self.random.pick(&FLOAT_CONDS))
            }
            6 => format!("trunc {}", self.int(bits, depth + 1)),
            7 => {
                let op = self.random.pick(&["saddo", "uaddo", "ssubo", "usubo", "smulo", "umulo"]);
                let (a, b, result, flag) = (self.int(bits, 0), self.int(bits, 0), self.name("%v"), self.name("%v"));
                self.line(format!("{result}:{ty}, {flag}:i1 = {op} {a}, {b}"));
                self.values.push((ty, result));
                return flag;
            }
            8 => format!("xor {}, true", self.condition(depth)),
            9 => format!("icmp {}, {}, {cond}", self.condition(depth), self.condition(depth)),
            10 => format!("select {}, {}, false", self.condition(depth), self.condition(depth)),
            _ => format!("{} {}, {}", self.random.pick(&["and", "or"]), self.condition(depth), self.condition(depth)),
        };
        let value = self.def("i1", rest);
        self.offer("i1", value)
    }

    fn float(&mut self, bits: u32, depth: u32) -> String {
        let (ty, from, inner) = (format!("f{bits}"), self.random.pick(&WIDTHS), depth.saturating_sub(1));
        let rest = match self.random.below(if depth == 0 { 4 } else { 12 }) {
            0 => return format!("{ty} {}", self.random.pick(&["0.0", "-0.0", "1.0", "-2.5", "nan", "1e30"])),
            1 if let Some(value) = self.known(&ty) => return value,
            1 | 2 => format!("{} {}", self.random.pick(&["sitofp", "uitofp"]), self.int(from, 0)),
            3 => format!("load {}", self.place()),
            4 | 5 => {
                let op = self.random.pick(&["fadd", "fsub", "fmul", "fdiv"]);
                format!("{op} {}, {}", self.float(bits, inner), self.float(bits, inner))
            }
            6 => {
                let op = self.random.pick(&["fneg", "fabs", "sqrt", "floor", "ceil", "ftrunc", "nearest"]);
                format!("{op} {}", self.float(bits, inner))
            }
            7 => format!("{} {}", if bits == 64 { "fpext" } else { "fptrunc" }, self.float(96 - bits, inner)),
            8 => {
                let (op, a, b) =
                    (self.random.pick(&["fmin", "fmax"]), self.float(bits, inner), self.float(bits, inner));
                // Adding zero hides which of two zeros won.
                format!("fadd {}, 0.0", self.def(&ty, format!("{op} {a}, {b}")))
            }
            9 => {
                let (magnitude, sign) = (self.float(bits, inner), self.int(32, 0));
                format!("copysign {magnitude}, {}", self.def(&ty, format!("sitofp {sign}")))
            }
            10 => format!("fma {}, {}, {}", self.float(bits, 0), self.float(bits, 0), self.float(bits, 0)),
            _ => {
                let (a, b, cond) = (self.float(bits, inner), self.float(bits, inner), self.random.pick(&FLOAT_CONDS));
                let other = self.float(bits, 0);
                let (x, y) = self.random.pick(&[(&a, &b), (&b, &a), (&a, &other), (&other, &b)]);
                if self.random.below(4) == 0 {
                    let condition = self.condition(0);
                    return self.def(&ty, format!("select {condition}, {x}, {y}"));
                }
                format!("select {}, {x}, {y}", self.def("i1", format!("fcmp {a}, {b}, {cond}")))
            }
        };
        let value = self.def(&ty, rest);
        self.offer(&ty, value)
    }
}
