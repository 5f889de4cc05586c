//! Functions that keep a chosen number of values live, as LLVM IR so that every backend gets the same input.
//!
//! Each loads its values from an array, works on them, and stores them back. None has a stack object, so whatever it
//! does to its stack is spilling.

/// How often a kernel's loop goes round.
const ITERATIONS: u32 = 50;
/// How many values the busy parts of the uneven kernels touch.
const HOT: usize = 4;

pub struct Kernel {
    pub name: &'static str,
    pub body: Body,
    /// The types of the values, taken in turn.
    types: &'static [&'static str],
    pub hexagon: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    /// Three rounds over every value, with no loop.
    Straight,
    /// A round in each iteration.
    Loop,
    /// The same, and an inner loop that needs only a few of the values.
    Nested,
    /// A call and a round in each iteration.
    Calls,
    /// A safepoint in each iteration, after which a few of the references are used.
    Safepoints,
}

pub const ALL: &[Kernel] = &[
    Kernel { name: "Straight code", body: Body::Straight, types: &["i64"], hexagon: false },
    Kernel { name: "Loop", body: Body::Loop, types: &["i64"], hexagon: false },
    Kernel { name: "Loop with a hot inner loop", body: Body::Nested, types: &["i64"], hexagon: false },
    Kernel { name: "Live across calls", body: Body::Calls, types: &["i64"], hexagon: false },
    Kernel { name: "Floats", body: Body::Loop, types: &["double"], hexagon: false },
    Kernel {
        name: "References across safepoints",
        body: Body::Safepoints,
        types: &["ptr addrspace(1)"],
        hexagon: false,
    },
    Kernel { name: "Hexagon pairs and singles", body: Body::Loop, types: &["i64", "i32"], hexagon: true },
];

impl Kernel {
    fn ty(&self, index: usize) -> &'static str {
        self.types[index % self.types.len()]
    }

    /// The driver's name for what the values are.
    pub fn values(&self) -> &'static str {
        match self.types[0] {
            "double" => "FLOATS",
            "i64" => "INTEGERS",
            _ => "REFERENCES",
        }
    }

    /// The module that defines `void kernel_N(ptr values)` with `n` live values.
    pub fn text(&self, n: usize) -> String {
        let each =
            |line: &dyn Fn(usize, &str) -> String| (0..n).map(|i| line(i, self.ty(i)) + "\n").collect::<String>();
        let address = |name, i| format!("%{name}{i} = getelementptr i64, ptr %values, i32 {i}");
        let loads = each(&|i, ty| format!("{}\n%a{i} = load {ty}, ptr %from{i}, align 8", address("from", i)));
        let phis = each(&|i, ty| format!("%b{i} = phi {ty} [%a{i}, %entry], [%d{i}, %latch]"));
        let (work, last) = match self.body {
            Body::Straight => {
                ([("a", "b"), ("b", "c"), ("c", "d")].map(|it| self.round(n, named(it.0), it.1)).concat(), "d")
            }
            Body::Loop => (repeat(&phis, &self.round(n, named("b"), "d")), "d"),
            Body::Calls => (repeat(&phis, &format!("call void @opaque()\n{}", self.round(n, named("b"), "d"))), "d"),
            Body::Nested => (repeat(&phis, &self.nested(n)), "d"),
            Body::Safepoints => {
                let touch = |i| format!("store volatile i32 %i, ptr addrspace(1) %a{i}, align 4\n");
                (repeat("", &format!("call void @opaque()\n{}", (0..HOT).map(touch).collect::<String>())), "a")
            }
        };
        // Each value moves along by one place, so that no store only puts back what is there.
        let to = |i| (i + self.types.len()) % n;
        let stores =
            each(&|i, ty| format!("{}\nstore {ty} %{last}{i}, ptr %to{}, align 8", address("to", to(i)), to(i)));
        let triple = if self.hexagon { "hexagon-unknown-linux-musl" } else { "x86_64-pc-linux-gnu" };
        let gc = if self.body == Body::Safepoints { "gc \"statepoint-example\"" } else { "" };
        format!(
            "target triple = \"{triple}\"\ndeclare void @opaque() nounwind
             define void @kernel_{n}(ptr %values) nounwind {gc} {{\nentry:\n{loads}{work}{stores}ret void\n}}\n"
        )
    }

    /// Makes each of the `n` values named `to` from its own last value and its neighbour's. The steps do not wait for
    /// one another, so the time goes to whatever instructions the allocator adds.
    fn round(&self, n: usize, old: impl Fn(usize) -> String, to: &str) -> String {
        let step = |i: usize| {
            let (ty, next) = (self.ty(i), i + self.types.len());
            let (own, other) = (old(i), if next < n { old(next) } else { format!("%{to}{}", next - n) });
            let (first, second, constant) = match ty {
                "double" => ("fadd", "fmul", "0.5".into()),
                _ => ("add", "xor", (i % 100 + 1).to_string()),
            };
            format!("%{to}t{i} = {first} {ty} {own}, {other}\n%{to}{i} = {second} {ty} %{to}t{i}, {constant}\n")
        };
        (0..n).map(step).collect()
    }

    fn nested(&self, n: usize) -> String {
        let phis: String = (0..HOT).map(|i| format!("%e{i} = phi i64 [%b{i}, %loop], [%c{i}, %inner]\n")).collect();
        format!(
            "br label %inner\ninner:\n{phis}%j = phi i32 [0, %loop], [%j1, %inner]\n{}%j1 = add i32 %j, 1
             %again = icmp ult i32 %j1, 16\nbr i1 %again, label %inner, label %after\nafter:\n{}",
            self.round(HOT, named("e"), "c"),
            self.round(n, |i| named(if i < HOT { "c" } else { "b" })(i), "d"),
        )
    }
}

fn named(prefix: &str) -> impl Fn(usize) -> String {
    move |index| format!("%{prefix}{index}")
}

fn repeat(phis: &str, body: &str) -> String {
    format!(
        "br label %loop\nloop:\n{phis}%i = phi i32 [0, %entry], [%i1, %latch]\n{body}br label %latch
         latch:\n%i1 = add i32 %i, 1\n%more = icmp ult i32 %i1, {ITERATIONS}\nbr i1 %more, label %loop, label %done\ndone:\n"
    )
}
