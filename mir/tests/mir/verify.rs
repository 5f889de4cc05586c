use tiedown_mir::text::{parse_module, parse_with_map};
use tiedown_mir::verify::{Verifier, verify_function};
use tiedown_mir::{Block, Flags, MachineFunction, Opcode, Operand, SourcePos, Type, VReg, limits};

const HEADER: &str = "function @f(%a: i32, %c: i1, %p: ptr, %r: ref) {\nentry:\n";

/// Each body, with `|` for newlines, then the line at fault and the message. Valid ones have neither.
const CASES: &[(&str, &str, &str)] = &[
    ("%x:i64 = add %a, %a|ret", "%x:i64 = add %a, %a", "but here it is (i32, i32) -> (i64)"),
    ("%x = add %c, %c|ret", "%x = add %c, %c", "wider than i1"),
    ("%x:i8 = zext %a|ret", "%x:i8 = zext %a", "makes an integer wider"),
    ("%x:i32 = load %a|ret", "%x:i32 = load %a", "takes an address"),
    ("store %a, %p !acquire|ret", "store %a, %p !acquire", "releases"),
    ("%x = add %a, 1", "%x = add %a, 1", "does not end with a terminator"),
    ("ret|ret", "ret", "more follows it"),
    ("ret %a", "ret %a", "the signature's results"),
    ("jump entry", "jump entry", "entry block cannot be branched to"),
    ("%x:i32 = add %y, 1|%y = add %a, 1|ret", "%x:i32 = add %y, 1", "%y is used before it is defined"),
    ("branch %c, l, j|l:|%x = add %a, 1|jump j|j:|store %x, %p|ret", "store %x, %p", "%x is defined in l, which"),
    ("branch %c, l, j|l:|jump j|j:|%x = phi [%a, l]|ret", "%x = phi [%a, l]", "no entry for the predecessor entry"),
    ("branch %c, j, j|j:|%x = phi [%a, entry], [0, entry]|ret", "%x = phi [%a, entry], [0, entry]", "two entries"),
    ("branch %c, j, j|j:|%x = phi [%a, entry]|ret", "", ""),
    ("switch %a, j, 1, j, 1, j|j:|ret", "switch %a, j, 1, j, 1, j", "the case 1 is there twice"),
    ("indirect_br %p, {l, j}|l:|indirect_br &j, {j}|j:|ret", "indirect_br &j, {j}", "two indirect branches"),
    ("%x:i32, %e:ptr, %s:i32 = invoke @g() to l unwind j|l:|jump j|j:|store %x, %p|ret", "store %x, %p", "only on"),
    ("%e:ptr, %s:i32 = invoke @g() to l unwind j|l:|store %s, %p|ret|j:|ret", "store %s, %p", "from entry to j"),
    ("%x:i32, %e:ptr, %s:i32 = invoke @g() to l unwind j|l:|jump j|j:|%y = phi [%x, l], [%s, entry]|ret", "", ""),
    ("tied %n = call @g() gc(tied %r)|store %a, %n|ret", "", ""),
    ("tied %n = call @g() gc(tied %r)|store %a, %r|ret", "tied %n = call @g() gc(tied %r)", "relocates it as %n"),
    ("call @g() !statepoint|store %a, %r|ret", "call @g() !statepoint", "%r is used after this statepoint, which does"),
    ("jump l|l:|store %a, %r|call @g() !statepoint|branch %c, l, j|j:|ret", "call @g() !statepoint", "not relocate"),
    ("call @g() deopt(%r) !statepoint|ret", "call @g() deopt(%r) !statepoint", "the deopt reference %r"),
    (
        "%d = ptr_add %r, 8|tied %n = call @g() gc(tied %d, %r)|ret",
        "tied %n = call @g() gc(tied %d, %r)",
        "the base %r",
    ),
    ("%x:i8x2000 = implicit_def|ret", "%x:i8x2000 = implicit_def", "more lanes than the limit"),
    ("%x:i64 = get_pinned 0|ret", "%x:i64 = get_pinned 0", "that the function pins"),
    ("ret|dead:|%x:i32 = add %x, 1|jump dead", "", ""),
];

#[test]
fn faults_are_named_with_their_place() {
    let mut verifier = Verifier::default();
    for &(body, line, message) in CASES {
        let text = format!("{HEADER}{}\n}}", body.replace('|', "\n"));
        let (module, map) = parse_with_map(&text, &[]).unwrap_or_else(|error| panic!("{body}: {error}"));
        match verifier.module(&module, None) {
            Ok(()) => assert_eq!(message, "", "{body} was accepted"),
            Err(error) => {
                assert!(error.details().block.is_some() && error.details().index.is_some(), "{error}");
                let error = map.locate(&text, error);
                assert_eq!(&text[error.details().span.clone().unwrap()], line, "{error}");
                assert!(error.to_string().contains(message), "{body}: {error}");
            }
        }
    }
}

#[test]
fn modules_must_hold_together() {
    for (text, message) in [
        ("local function @f", "neither defined nor imported"),
        ("data @d size(2) { \"abc\" }", "more bytes than its size"),
        ("data @d size(4) { at(0) @d }", "past its end"),
        ("import data @d\ndata @a = @d", "cannot be an alias"),
        ("data @d {}\nconstructor @d", "not a function"),
        ("thread_data @t {}\ndata @d { @t }", "thread-local"),
        ("function @f() {\ns = stack 4000000000\nret\n}", "more than the limit"),
    ] {
        let error = Verifier::default().module(&parse_module(text, &[]).unwrap(), None).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn what_only_the_api_can_make_is_refused() {
    type Damage = fn(&mut MachineFunction);
    fn put(f: &mut MachineFunction, opcode: Opcode, operands: &[Operand]) {
        let inst = f.new_inst(opcode, operands, Flags::NONE, SourcePos(0));
        f.insert(f.entry(), 1, inst);
    }
    let damages: [(Damage, &str); 8] = [
        (|f| f.layout.clear(), "no blocks"),
        (|f| f.layout.push(Block::NONE), "never made"),
        (|f| f.layout.push(f.entry()), "twice"),
        (|f| f.insert(f.entry(), 0, f.insts(f.entry())[0]), "also placed elsewhere"),
        (|f| put(f, Opcode::STACK_RESTORE, &[VReg::NONE.into()]), "never made"),
        (|f| put(f, Opcode::STACK_RESTORE, &[Operand::Const(Type::I8, 300)]), "not how a constant"),
        (|f| put(f, Opcode::CALL, &[]), "a call takes"),
        (|f| (0..limits::MAX_BLOCKS).for_each(|_| _ = f.new_block()), "more than the limit"),
    ];
    for (damage, message) in damages {
        let mut f = parse_module(&format!("{HEADER}ret\n}}"), &[]).unwrap().functions.remove(0);
        damage(&mut f);
        let error = verify_function(&f, None).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}
