//! Small programs whose answers depend on the compiler knowing when objects move. Each runs in both tiers.

use tiedown::Context;
use tiedown::mir::text::parse_module;
use tiedown_properties::Setup;
use tiedown_properties::run::{compile, execute};

const PRELUDE: &str = "import data @heap
local data @polling align(4) { i32 1 }
local data @cell size(8) align(8) writable { }
function @object(%number: i64) -> ref {
    %object:ref = call @new()
    store %number, %object, 16
    ret %object
}
; Polls need this symbol, whether or not a program defines or calls it.
data @handler { @collect }
";

/// What `@test` observes, or why it was refused, in each tier.
fn outcomes(polls: bool, functions: &str) -> [Result<Vec<u64>, String>; 2] {
    let target = tiedown::target("x86_64").unwrap();
    let module = parse_module(&format!("{PRELUDE}{functions}"), &[&*target]).unwrap_or_else(|error| panic!("{error}"));
    ["O0", "O2"].map(|tier| {
        let words = ["x86_64", tier].into_iter().chain(polls.then_some("polls"));
        let pipeline = Setup(words.map(String::from).collect()).pipeline_for(&module).unwrap();
        let run = compile(&mut Context::new(&pipeline), &module).and_then(|code| execute(&module, &code));
        run.map_err(|error| error.to_string()).map(|trace| {
            assert!(!trace.trapped, "it crashed at -{tier}");
            trace.observed
        })
    })
}

/// `@test` with this body, after `%a` and `%b` have been made with the numbers 7 and 9.
fn test(body: &str) -> String {
    let objects = "%a:ref = call @object(i64 7)\n%b:ref = call @object(i64 9)";
    format!("function @test() {{\nslot = stack 16 align(8)\nentry:\n{objects}\n{body}\nret\n}}")
}

/// `body` three times over, where it sets `%value`, and then the sum of those.
fn summed(body: &str) -> String {
    test(&format!(
        "jump loop
         loop:
         %i:i64 = phi [0, entry], [%j, latch]
         %sum:i64 = phi [0, entry], [%more, latch]
         {body}
         jump latch
         latch:
         %more = add %sum, %value
         %j = add %i, 1
         %again = icmp %j, 3, ult
         branch %again, loop, done
         done:
         call @observe(%more)"
    ))
}

#[track_caller]
fn observes(polls: bool, functions: &str, expected: &[u64]) {
    assert_eq!(outcomes(polls, functions), [(); 2].map(|()| Ok(expected.to_vec())));
}

#[track_caller]
fn is_refused(polls: bool, functions: &str, cause: &str) {
    for outcome in outcomes(polls, functions) {
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
    }
}

const COMPRESSED: &str = "%offset:i32 = load %a, 72 FLAGS
    %wide:i64 = sext %offset
    %address = ptr_add @heap, %wide
    %decoded:ref = bitcast %address
    COLLECT
    %value:i64 = load %decoded, 16";

#[test]
fn a_compressed_field_is_read_again_after_each_poll_or_call() {
    for flags in ["", "!unchecked", "!unchecked !dereferenceable"] {
        let body = COMPRESSED.replace("FLAGS", flags);
        observes(true, &summed(&body.replace("COLLECT", "")), &[21]);
        observes(false, &summed(&body.replace("COLLECT", "call @collect()")), &[21]);
    }
}

#[test]
fn a_poll_may_change_any_memory() {
    let handler = "function @collect() {\n%old:i64 = load @cell\n%new = add %old, 1\nstore %new, @cell\nret\n}\n";
    // The polls of `@test` and of the two calls come first.
    observes(true, &format!("{handler}{}", summed("%value:i64 = load @cell")), &[4 + 5 + 6]);
}

#[test]
fn a_comparison_is_made_again_after_a_collection() {
    let round = |n| {
        format!(
            "%below{n} = icmp %a, %b, ult
             %x{n}:i64 = load %a, 72 !volatile
             %y{n}:i64 = load %b, 72 !volatile
             call @collect()
             %truth{n} = icmp %x{n}, %y{n}, ult
             %wrong{n} = xor %below{n}, %truth{n}
             %number{n}:i64 = zext %wrong{n}
             call @observe(%number{n}) !leaf\n"
        )
    };
    observes(false, &test(&(0..12).map(round).collect::<String>()), &[0; 12]);
}

#[test]
fn a_cast_to_ref_is_a_root_whatever_it_casts() {
    for number in ["i64 3", "@cell+3", "slot+3"] {
        let body = format!("%root:ref = bitcast {number}\ncall @collect()\ncall @expect_moved(%root) !leaf");
        observes(false, &test(&body), &[]);
    }
}

#[test]
fn constant_memory_is_not_read_above_its_null_test() {
    let body = "%null = icmp %field, ref null, eq
        branch %null, join(1), read(1000)
        read:
        %length:i64 = load %field, 16 !unchecked
        jump join
        join:
        %value:i64 = phi [5, loop], [%length, read]";
    observes(false, &summed(body).replace("jump loop", "%field:ref = load %a\njump loop"), &[15]);
}

#[test]
fn no_poll_comes_between_a_pad_and_the_cast_of_its_exception() {
    let delays = [
        "",
        "%odd = icmp %count, 9, eq\nbranch %odd, out, ours\nours:",
        "store %thrown, slot\njump later\nlater:\n%reloaded:ptr = load slot",
        "jump spin\nspin:\n%k:i64 = phi [0, pad], [%l, spin]\n%l = add %k, 1\n%on = icmp %l, 4, ult\nbranch %on, spin, on\non:",
    ];
    for delay in delays {
        let exception = if delay.contains("reloaded") { "%reloaded" } else { "%thrown" };
        let body = format!(
            "%e:ptr, %s:i32 = invoke @throw_new(i64 1) to out unwind pad
             pad:
             %thrown:ptr = phi [%e, entry], [%e2, retry]
             %count:i64 = phi [1, entry], [0, retry]
             {delay}
             %object:ref = bitcast {exception}
             %number:i64 = load %object, 16
             call @observe(%number) !leaf
             %again = icmp %count, 0, ne
             branch %again, retry, out
             retry:
             %e2:ptr, %s2:i32 = invoke @throw_new(i64 42) to out unwind pad
             out:"
        );
        observes(true, &test(&body), &[1, 42]);
    }
}

#[test]
fn a_parameter_is_cast_before_the_poll_at_the_entry() {
    let callee = "function @read(%bits: i64) -> i64 {
        %address = and %bits, -8
        %object:ref = bitcast %address
        %number:i64 = load %object, 16
        ret %number
    }\n";
    let body = "%bits:i64 = bitcast %b\n%number:i64 = call @read(%bits)\ncall @observe(%number)";
    observes(true, &format!("{callee}{}", test(body)), &[9]);
}

#[test]
fn a_reference_in_a_private_stack_object_is_a_root() {
    let stores = [
        "store %a, slot+8",
        "store i64 0, slot+8\nstore %a, slot+8",
        "%bits:i64 = bitcast %a\nstore %bits, slot+8",
        "store %a, slot+8\ncall @collect()\n%now:ptr = load slot+8\nstore i64 7, %now, 16",
        "store i64 1, slot\nstore i8 2, slot+1\nstore %a, slot, 8",
        "memset slot, 0, 16\n%place = ptr_add slot, 8\nstore %a, %place",
    ];
    for store in stores {
        let body =
            format!("{store}\ncall @collect()\n%back:ref = load slot+8\n%n:i64 = load %back, 16\ncall @observe(%n)");
        observes(false, &test(&body), &[7]);
    }
}

#[test]
fn a_private_stack_object_that_cannot_be_promoted_holds_no_reference_at_a_safepoint() {
    let indexed = "%n:i64 = load @cell\n%place = ptr_add slot, %n\nstore %a, %place";
    for store in [indexed, "store %a, slot !volatile", "store i8 0, slot\nstore %a, slot"] {
        let read = "%back:ref = load slot\n%number:i64 = load %back, 16\ncall @observe(%number)";
        is_refused(false, &test(&format!("{store}\ncall @collect()\n{read}")), "where no collector can find it");
        observes(false, &test(&format!("call @collect()\n{store}\n{read}")), &[7]);
    }
}

#[test]
fn an_access_through_stale_bits_is_refused() {
    let addresses = [
        "%p:ptr = bitcast %a",
        "%x:i64 = bitcast %a\n%y = and %x, -8\n%z = add %y, 0\n%p:ptr = bitcast %z",
        "%x:i64 = bitcast %a\n%y = shl %x, 16\n%z = lshr %y, 16\n%p = ptr_add ptr null, %z",
    ];
    for address in addresses {
        let read = "%value:i64 = load %p, 16";
        is_refused(false, &test(&format!("{address}\ncall @collect()\n{read}")), "the bits of a reference");
        let in_a_loop = summed(read).replace("jump loop", &format!("{address}\njump loop"));
        is_refused(true, &in_a_loop, "with polls placed");
        observes(false, &in_a_loop, &[21]);
    }
    let cast_back = "%x:i64 = bitcast %a\ncall @collect()\n%r:ref = bitcast %x\nstore i64 1, %r, 16";
    is_refused(false, &test(cast_back), "the bits of a reference");
}

#[test]
fn numbers_made_from_references_outlive_safepoints() {
    let body = "%field = ptr_add %a, 16
        %from:i64 = bitcast %a
        %to:i64 = bitcast %field
        %distance = sub %to, %from
        %tag = and %from, 7
        call @collect()
        %offset = add %distance, %tag
        %now:i64 = bitcast %b
        %sum = add %now, %offset
        %p:ptr = bitcast %sum
        %number:i64 = load %p
        call @observe(%number)";
    observes(false, &test(body), &[9]);
}

#[test]
fn a_derived_pointer_knows_its_base() {
    let body = "%n:i64 = load @cell
        %far = ptr_add %a, 4096
        %near = ptr_add %b, %n
        %which = icmp %n, 0, eq
        %either = select %which, %far, %near
        call @collect()
        %base = base_of %either
        %number:i64 = load %base, 16
        call @observe(%number)";
    observes(false, &test(body), &[7]);
}
