//! Programs of any size, each of which stretches the compiler in one direction.

/// A family of programs in MIR's text form.
pub struct Shape {
    pub name: &'static str,
    /// The smaller of the two sizes that are compared.
    pub size: usize,
    pub text: fn(usize) -> String,
}

pub const ALL: &[Shape] = &[
    Shape { name: "one long block", size: 3000, text: long_block },
    Shape { name: "many diamonds", size: 1000, text: diamonds },
    Shape { name: "deep loop nest", size: 1000, text: loop_nest },
    Shape { name: "deep loop nest, counters in memory", size: 1000, text: loop_nest_in_memory },
    Shape { name: "huge switch", size: 1000, text: switch },
    Shape { name: "huge computed goto", size: 1000, text: computed_goto },
    Shape { name: "many phis in one block", size: 1000, text: phis },
    Shape { name: "many safepoints", size: 1000, text: safepoints },
    Shape { name: "many small functions", size: 1000, text: functions },
    Shape { name: "interpreter with many locals", size: 400, text: interpreter_with_locals },
    Shape { name: "values live across a switch", size: 600, text: values_across_a_switch },
    Shape { name: "values live across many blocks", size: 600, text: |n| live_across_blocks(n, "i32", STORE) },
    Shape { name: "references live across many blocks", size: 600, text: |n| live_across_blocks(n, "ref", STORE) },
    Shape { name: "values live across many `setjmp`s", size: 300, text: |n| live_across_blocks(n, "i32", SETJMP) },
    Shape { name: "locals set in many blocks", size: 900, text: locals_across_blocks },
    Shape { name: "references that rotate", size: 600, text: rotating_references },
    Shape { name: "many loops with checks", size: 300, text: |n| checked_loops(n, "%x0") },
    Shape { name: "many short loops", size: 300, text: |n| checked_loops(n, "4") },
    Shape { name: "many checks in one loop", size: 1000, text: checks_in_a_loop },
    Shape { name: "many calls of a helper", size: 1000, text: calls_of_a_helper },
    Shape { name: "long chain of calls", size: 1000, text: chain_of_calls },
];

fn each(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

fn function(name: &str, body: &str) -> String {
    format!("function @{name}(%x0: i32, %p: ptr) -> i32 {{\nentry:\n{body}\n}}\n")
}

fn long_block(n: usize) -> String {
    let step = |i| {
        let (at, next) = (i % 64 * 4, i + 1);
        format!(
            "%a{i}:i32 = load %p, {at}\n%b{i} = mul %a{i}, %x{i}\n%x{next} = xor %b{i}, {i}\nstore %b{i}, %p, {}",
            4 * i
        )
    };
    function("f", &format!("{}ret %x{n}", each(n, step)))
}

pub fn diamonds(n: usize) -> String {
    let diamond = |i| {
        format!(
            "%c{i} = icmp %x{i}, {i}, slt\nbranch %c{i}, a{i}, b{i}
             a{i}:\n%a{i} = mul %x{i}, 7\nstore %a{i}, %p, 0\njump j{i}
             b{i}:\n%b{i}:i32 = load %p, 4\njump j{i}
             j{i}:\n%x{}:i32 = phi [%a{i}, a{i}], [%b{i}, b{i}]",
            i + 1
        )
    };
    function("f", &format!("{}ret %x{n}", each(n, diamond)))
}

/// `n` loops, each inside the last. `open` starts a loop's header, and `count` gives its latch the next count.
fn nest(n: usize, open: impl Fn(usize) -> String, count: impl Fn(usize) -> String) -> String {
    let headers = each(n, |i| format!("jump h{}\nh{0}:\n{}", i + 1, open(i + 1)));
    let latch = |i| format!("l{i}:\n{}\n%c{i} = icmp %n{i}, %x0, slt\nbranch %c{i}, h{i}, l{}", count(i), i - 1);
    function("f", &format!("jump h0\nh0:\n{headers}jump l{n}\n{}l0:\nret %x0", each(n, |i| latch(n - i))))
}

fn loop_nest(n: usize) -> String {
    let open = |i| format!("%i{i}:i32 = phi [0, h{}], [%n{i}, l{i}]\nstore %i{i}, %p, 0", i - 1);
    nest(n, open, |i| format!("%n{i} = add %i{i}, 1"))
}

fn loop_nest_in_memory(n: usize) -> String {
    let count = |i| format!("%i{i}:i32 = load %p, {}\n%n{i} = add %i{i}, 1\nstore %n{i}, %p, {0}", 4 * i);
    nest(n, |i| format!("store i32 0, %p, {}", 4 * i + 4), count)
}

/// An interpreter of `n` handlers, in which `dispatch` goes to the one that `%op` names.
fn interpreter(n: usize, dispatch: &str) -> String {
    let handlers = each(n, |i| format!("h{i}:\n%m{i} = mul %x, {}\nstore %m{i}, %pc, {}\njump top", 2 * i + 7, 4 * i));
    let (sums, places) = (list(n, |i| format!("[%m{i}, h{i}]")), list(n, |i| format!("[%next, h{i}]")));
    let top = format!("top:\n%x:i32 = phi [%x0, entry], {sums}\n%pc:ptr = phi [%p, entry], {places}");
    function("f", &format!("jump top\n{top}\n%next = ptr_add %pc, 8\n{dispatch}\n{handlers}done:\nret %x"))
}

fn switch(n: usize) -> String {
    interpreter(n, &format!("%op:i32 = load %pc, 0\nswitch %op, done, {}", list(n, |i| format!("{i}, h{i}"))))
}

fn computed_goto(n: usize) -> String {
    let labels = each(n, |i| format!("store &h{i}, %p, {}", 8 * i));
    let dispatch = format!("%op:ptr = load %pc, 0\nindirect_br %op, {{done, {}}}", list(n, |i| format!("h{i}")));
    interpreter(n, &dispatch).replacen("entry:\n", &format!("entry:\n{labels}"), 1)
}

fn phis(n: usize) -> String {
    let phis = each(n, |i| format!("%v{i}:i32 = phi [%a{i}, entry], [%w{i}, body]"));
    let updates = each(n, |i| format!("%w{i} = add %v{i}, %v{}", (i + 1) % n));
    let loads = each(n, |i| format!("%a{i}:i32 = load %p, {}", 4 * i));
    let stores = each(n, |i| format!("store %w{i}, %p, {}", 4 * i));
    let latch = "%c = icmp %w0, %x0, slt\nbranch %c, body, done";
    function("f", &format!("{loads}jump body\nbody:\n{phis}{updates}{latch}\ndone:\n{stores}ret %w0"))
}

/// Each call makes an object that stays live across the next eight.
pub fn safepoints(n: usize) -> String {
    let step = |i: usize| match i.checked_sub(8) {
        None => format!("%r{i}:ref = call @allocate()"),
        Some(old) => format!("%r{i}:ref = call @allocate()\nstore %r{i}, %r{old}, 8"),
    };
    function("f", &format!("{}ret %x0", each(n, step)))
}

pub fn functions(n: usize) -> String {
    each(n, |i| diamonds(1).replace("@f(", &format!("@f{i}(")))
}

const STORE: &str = "store i32 1, %p";
const SETJMP: &str = "call @setjmp(%p) !returns_twice";

/// `n` branches in a row, each around `body`.
fn optional(n: usize, body: impl Fn(usize) -> String) -> String {
    each(n, |i| {
        format!("%c{i}:i1 = load %p, {i} !volatile\nbranch %c{i}, t{i}, e{i}\nt{i}:\n{}\njump e{i}\ne{i}:", body(i))
    })
}

fn load_values(n: usize, ty: &str) -> String {
    each(n, |i| format!("%v{i}:{ty} = load %p, {}", 8 * i))
}

fn store_values(n: usize) -> String {
    each(n, |i| format!("store %v{i}, %p, {} !volatile", 8 * i))
}

/// A function around `body` whose `n` locals start as its parameter, and are all read at the end.
fn with_locals(n: usize, body: &str) -> String {
    let (set, get) = (each(n, |i| format!("store %x0, s{i}")), each(n, |i| format!("%v{i}:i32 = load s{i}")));
    let objects = each(n, |i| format!("s{i} = stack 4 align(4)"));
    function("f", &format!("{set}{body}{get}{}ret %x0", store_values(n))).replacen("entry:", &(objects + "entry:"), 1)
}

/// A loop around a switch with `n` cases.
fn dispatch_loop(n: usize, handler: impl Fn(usize) -> String) -> String {
    let (cases, handlers) =
        (list(n, |i| format!("{i}, h{i}")), each(n, |i| format!("h{i}:\n{}\njump top", handler(i))));
    format!("jump top\ntop:\n%op:i32 = load %p !volatile\nswitch %op, done, {cases}\n{handlers}done:\n")
}

pub fn interpreter_with_locals(n: usize) -> String {
    let locals = n / 4;
    let handler = |i| {
        let (to, from) = (i % locals, (5 * i + 2) % locals);
        format!("%a{i}:i32 = load s{to}\n%b{i}:i32 = load s{from}\n%r{i} = sub %a{i}, %b{i}\nstore %r{i}, s{to}")
    };
    with_locals(locals, &dispatch_loop(n, handler))
}

fn values_across_a_switch(n: usize) -> String {
    function("f", &format!("{}{}ret %x0", load_values(n, "i32"), dispatch_loop(n, |i| format!("store %v{i}, %p, 4"))))
}

fn live_across_blocks(n: usize, ty: &str, body: &str) -> String {
    let (loads, blocks) = (load_values(n, ty), optional(n, |_| body.into()));
    function("f", &format!("{loads}{blocks}call @collect()\n{}ret %x0", store_values(n)))
}

fn locals_across_blocks(n: usize) -> String {
    with_locals(n, &optional(n, |i| format!("store i32 {i}, s{i}")))
}

/// Tests `index` against the length at `%p`, and goes on in a new block.
fn bounds_check(i: usize, index: &str) -> String {
    format!("%length{i}:i32 = load %p\n%in{i} = icmp {index}, %length{i}, ult\nbranch %in{i}, ok{i}, fail\nok{i}:")
}

/// `n` loops in a row that count to `limit`, each with an invariant check and a bounds check.
fn checked_loops(n: usize, limit: &str) -> String {
    let one = |i| {
        format!(
            "jump e{i}\ne{i}:\njump h{i}\nh{i}:\n%i{i}:i32 = phi [0, e{i}], [%n{i}, ok{i}]
             %more{i} = icmp %i{i}, {limit}, slt\nbranch %more{i}, b{i}, d{i}
             b{i}:\n%class{i}:i64 = load %p, 8 !region(0)\n%is{i} = icmp %class{i}, {i}, ne\nbranch %is{i}, c{i}, fail
             c{i}:\n{}\n%w{i}:i64 = sext %i{i}\n%a{i} = ptr_add %p, %w{i}\nstore i8 1, %a{i}, 16 !region(1)
             %n{i} = add %i{i}, 1\njump h{i}\nd{i}:",
            bounds_check(i, &format!("%i{i}"))
        )
    };
    function("f", &format!("{}ret %x0\nfail:\ntrap", each(n, one)))
}

fn checks_in_a_loop(n: usize) -> String {
    let check =
        |i| format!("%j{i} = add %i, {i}\n{}\nstore %j{i}, %p, {}", bounds_check(i, &format!("%j{i}")), 4 + 4 * i);
    let top = format!("jump top\ntop:\n%i:i32 = phi [0, entry], [%next, ok{}]", n - 1);
    let latch = "%next = add %i, 1\n%more = icmp %next, %x0, slt\nbranch %more, top, done";
    function("f", &format!("{top}\n{}{latch}\ndone:\nret %x0\nfail:\ntrap", each(n, check)))
}

fn calls_of_a_helper(n: usize) -> String {
    let calls = each(n, |i| format!("%x{}:i32 = call @helper(%x{i}, %p)", i + 1));
    diamonds(1).replace("@f(", "@helper(") + &function("f", &format!("{calls}ret %x{n}"))
}

/// Each function is the only caller of the one before it.
fn chain_of_calls(n: usize) -> String {
    let link = |i: usize| {
        let call = i.checked_sub(1).map_or("copy %x0".into(), |before| format!("call @f{before}(%x0, %p)"));
        let body = format!("%a:i32 = {call}\n%b = mul %a, {}\nstore %b, %p, {}\nret %b", 2 * i + 3, 4 * i);
        format!("{}{}", if i + 1 < n { "local " } else { "" }, function(&format!("f{i}"), &body))
    };
    each(n, link)
}

/// One of the references is derived, so each needs a base that rotates with it.
fn rotating_references(n: usize) -> String {
    let first = |i| if i + 1 == n { "%inner" } else { "%object" };
    let phis = each(n, |i| format!("%v{i}:ref = phi [{}, entry], [%v{}, top]", first(i), (i + 1) % n));
    let start = "%object:ref = load %p\n%offset:i64 = zext %x0\n%inner = ptr_add %object, %offset";
    let latch = "store %x0, %v0\n%again:i1 = call @collect()\nbranch %again, top, done";
    function("f", &format!("{start}\njump top\ntop:\n{phis}{latch}\ndone:\nret %x0"))
}
