//! Globals, control flow, calls, and the forms in which a file may be saved.

use tiedown_mir::text::print_module;
use tiedown_mir::{Handler, Linkage, MachineFunction, Module, Opcode, Operand, Safepoint};

use crate::{read, run};

pub const SAMPLE: &str = r#"; Größe: a comment with "a quote and { a brace
target triple = "x86_64-unknown-linux-gnu"
%pair = type { i8, %"inner type" }
%"inner type" = type <{ i16, [2 x i24] }>
@text = private constant [4 x i8] c"a;\22\00"
@"täble" = global %pair { i8 1, %"inner type" <{ i16 2, [2 x i24] [i24 3, i24 -4] }> }, align 8, !unknown !0
@last = constant ptr getelementptr inbounds (%pair, ptr @"täble", i64 0, i32 1, i32 1, i64 1)
@jumps = constant [3 x ptr] [ptr blockaddress(@f, %odd), ptr blockaddress(@f, %even), ptr blockaddress(@f, %odd)]

define i32 @f(i32 noundef never_seen(3) %n) #0 {
entry:
  br label %later
earlier:
  %slot = getelementptr ptr, ptr @jumps, i32 %n
  %target = load ptr, ptr %slot, !tbaa !{!"inline"}
  %small = icmp ult i32 %n, 2
  br i1 %small, label %first, label %second, !prof !1
first:
  indirectbr ptr %target, [label %odd, label %even]
second:
  indirectbr ptr %target, [label %odd, label %even]
later:
  %place = load ptr, ptr @last
  %narrow = load i24, ptr %place, align 1
  %value = sext i24 %narrow to i32
    #dbg_value(i32 %value, !0, !DIExpression(DW_OP_plus_uconst, 4), !0)
  br label %earlier
odd:
  %both = phi { i32, <2 x i32> } [ { i32 10, <2 x i32> <i32 1, i32 2> }, %first ], [ zeroinitializer, %second ]
  %ten = extractvalue { i32, <2 x i32> } %both, 0
  %r = sub i32 %ten, %value
  ret i32 %r
even:
  %quote = load i8, ptr getelementptr (i8, ptr @text, i64 2)
  zext i8 %quote to i32
  ret i32 %0
}
attributes #0 = { brand_new "key"="value" memory(argmem: read) level=16 }
!0 = distinct !{}
!1 = !{!"branch_weights", !"expected", i32 2000, i32 1}
"#;

fn function<'m>(module: &'m Module, name: &str) -> &'m MachineFunction {
    module.functions.iter().find(|f| f.name == name).unwrap()
}

fn opcodes(f: &MachineFunction) -> Vec<Opcode> {
    f.layout.iter().flat_map(|&block| f.insts(block)).map(|&inst| f.opcode(inst)).collect()
}

#[test]
fn the_sample_runs_however_it_is_saved() {
    let forms = [
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace('\n', "\r") + "\n",
        SAMPLE.replace("  ", "\t"),
        SAMPLE.trim_end().into(),
        format!("\u{feff}{SAMPLE}"),
    ];
    for text in forms.iter().map(String::as_str).chain([SAMPLE]) {
        assert_eq!([0, 1, 2].map(|n| run(text, &[n])), [14, 34, 4]);
    }
    let printed = print_module(&read(SAMPLE), None);
    assert!(printed.contains("(2000)"), "{printed}");
}

#[test]
fn indirect_branches_keep_their_own_targets() {
    let text = "define i32 @f(i32 %x) {
          indirectbr ptr blockaddress(@f, %second), [label %second, label %never]
        second:
          %y = mul i32 %x, 3
          indirectbr ptr blockaddress(@f, %last), [label %never, label %last]
        never:
          ret i32 0
        last:
          ret i32 %y
        }";
    assert_eq!(run(text, &[14]), 42);
}

#[test]
fn constant_offsets_need_no_instruction() {
    let module = read(
        "define i32 @f(ptr %p) {
           %field = getelementptr { i64, [4 x i32] }, ptr %p, i64 1, i32 1, i64 2
           call void @llvm.lifetime.start.p0(i64 4, ptr %field)
           %r = load i32, ptr %field, align 2
           ret i32 %r
         }",
    );
    let f = function(&module, "f");
    assert_eq!(opcodes(f), [Opcode::PARAMS, Opcode::LOAD, Opcode::RET]);
    let load = f.insts(f.entry())[1];
    assert_eq!((f.uses(load)[1], f[load].flags.align(), f[load].pos.0), (Operand::Imm(40), 2, 4));
}

#[test]
fn a_tail_call_is_made_only_where_it_is_safe() {
    let tail_calls = |attributes: &str, call: &str| {
        let module = read(&format!(
            "declare i32 @g(...)
             define i32 @f(i1 %c, ptr %p) {attributes} {{
               br i1 %c, label %call, label %done
             call:
               %x = {call}
               br label %done
             done:
               %r = phi i32 [ %x, %call ], [ 0, %0 ]
               ret i32 %r
             }}"
        ));
        opcodes(function(&module, "f")).contains(&Opcode::TAIL_CALL)
    };
    assert!(tail_calls("", "tail call i32 (...) @g(i32 1)"));
    assert!(!tail_calls("", "call i32 (...) @g(i32 1)"));
    assert!(!tail_calls("", "tail call i32 (...) @g(ptr byval(i64) %p)"));
    assert!(!tail_calls("", &format!("tail call i32 (...) @g({}i32 1)", "i32 0, ".repeat(6))));
    assert!(!tail_calls("gc \"statepoint-example\"", "tail call i32 (...) @g(i32 1)"));
}

#[test]
fn a_declaration_extends_what_a_call_passes() {
    let text = "define signext i8 @g(i8 signext %a, i1 zeroext %b) {\n%r = select i1 %b, i8 %a, i8 0\nret i8 %r\n}
        define i32 @f(i8 %a) {\n%r = call i8 @g(i8 %a, i1 true)\n%w = sext i8 %r to i32\nret i32 %w\n}";
    assert_eq!(run(text, &[0xFE]), 0xFFFF_FFFE);
    assert!(opcodes(function(&read(text), "g")).ends_with(&[Opcode::SEXT, Opcode::RET]));
}

#[test]
fn only_the_calls_of_gc_functions_are_safepoints() {
    let module = read(
        r#"declare void @moves()
        declare void @stays() "gc-leaf-function"
        define void @plain() {
          call void @moves()
          ret void
        }
        define void @managed() gc "statepoint-example" {
          call void @stays()
          call void @moves() "statepoint-id"="7"
          ret void
        }"#,
    );
    let sites = |name| function(&module, name).sites.values().map(|site| (site.safepoint, site.id)).collect::<Vec<_>>();
    assert_eq!(sites("plain"), [(Safepoint::Leaf, 0)]);
    assert_eq!(sites("managed"), [(Safepoint::Leaf, 0), (Safepoint::Implicit, 7)]);
}

#[test]
fn an_explicit_statepoint_keeps_its_id_flags_bases_and_clauses() {
    let module = read(
        r#"declare i64 @g(i64)
        declare i32 @personality(...)
        define ptr addrspace(1) @f(ptr addrspace(1) %base, ptr addrspace(1) %inner) gc "statepoint-example" personality ptr @personality {
          br label %call
        pad:
          %landed = landingpad token cleanup catch ptr null
          %moved = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %landed, i32 0, i32 1)
          ret ptr addrspace(1) %moved
        call:
          %t = invoke token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 9, i32 0, ptr elementtype(i64 (i64)) @g, i32 1, i32 3, i64 5, i32 0, i32 0) [ "deopt"(i32 1), "gc-live"(ptr addrspace(1) %base, ptr addrspace(1) %inner) ]
            to label %fine unwind label %pad
        fine:
          %n = call i64 @llvm.experimental.gc.result.i64(token %t)
          %r = getelementptr i8, ptr addrspace(1) null, i64 %n
          ret ptr addrspace(1) %r
        }"#,
    );
    let f = function(&module, "f");
    let &[derive, invoke] = f.insts(f.layout[2]) else { panic!("{}", print_module(&module, None)) };
    let (call, params) = (f.call_parts(invoke).unwrap(), f.defs(f.insts(f.entry())[0]));
    let site = &f.sites[call.site];
    assert_eq!((site.id, site.gc_transition, site.deopt_live_in), (9, true, true));
    assert_eq!(site.handlers, [Handler::Catch(0), Handler::Cleanup]);
    assert_eq!((call.args.len(), call.deopt.len()), (1, 1));
    assert_eq!((f.opcode(derive), f.uses(derive)), (Opcode::DERIVE, &[params[1].plain(), params[0].plain()][..]));
    assert_eq!(call.gc, [params[0].plain(), f.result(derive).into()]);
    assert_eq!(f.uses(f.terminator(f.layout[1])), &call.gc[1..]);
}

#[test]
fn a_safepoint_takes_patch_bytes_slots_and_atomic_copies() {
    let module = read(
        r#"declare void @g() "statepoint-num-patch-bytes"="8"
        define void @f(ptr addrspace(1) %p) gc "statepoint-example" {
          %frame = alloca { i64, [2 x ptr addrspace(1)] }
          call void @g()
          call void @g() "statepoint-num-patch-bytes"="16" [ "gc-live"(ptr %frame, ptr %frame) ]
          call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 1, i32 5, ptr elementtype(void ()) null, i32 0, i32 0, i32 0, i32 0)
          call void @llvm.memmove.element.unordered.atomic.p1.p1.i32(ptr addrspace(1) align 8 %p, ptr addrspace(1) align 8 %p, i32 8, i32 8)
          call void @llvm.memcpy.element.unordered.atomic.p1.p1.i32(ptr addrspace(1) align 8 %p, ptr addrspace(1) align 8 %p, i32 8, i32 4) "gc-leaf-function"
          ret void
        }"#,
    );
    let f = function(&module, "f");
    let calls: Vec<_> =
        f.layout.iter().flat_map(|&block| f.insts(block)).filter_map(|&inst| f.call_parts(inst)).collect();
    assert_eq!(calls.iter().map(|call| f.sites[call.site].patch_bytes).collect::<Vec<_>>(), [0, 16, 5, 0, 0]);
    assert!(matches!(calls[1].objects, [Operand::Stack(_, 8), Operand::Stack(_, 16)]));
    let copies = [3, 4].map(|index| {
        let call = &calls[index];
        (&*module.symbols[call.symbol().unwrap()].name, call.args.len(), f.sites[call.site].safepoint)
    });
    assert_eq!(copies[0], ("__llvm_memmove_element_unordered_atomic_safepoint_8", 5, Safepoint::Implicit));
    assert_eq!(copies[1], ("__llvm_memcpy_element_unordered_atomic_4", 3, Safepoint::Leaf));
}

#[test]
fn linkage_aliases_and_constructors_reach_the_module() {
    let module = read(
        "$group = comdat any
         @shared = linkonce_odr hidden global [4 x i32] zeroinitializer, comdat($group)
         @second = alias i32, getelementptr (i32, ptr @first, i64 1)
         @first = internal alias i32, getelementptr (i32, ptr @shared, i64 2)
         @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 5, ptr @floor, ptr null }]
         define available_externally void @elsewhere() {\nret void\n}
         define internal void @floor() {\nret void\n}",
    );
    let shared = module.symbols.find("shared").unwrap();
    let data = &module.symbols[shared];
    assert_eq!((data.linkage, data.hidden, data.comdat.as_deref()), (Linkage::Weak, true, Some("group")));
    assert_eq!((module.aliases[0].target, module.aliases[0].offset), (shared, 12));
    assert_eq!((module.functions.len(), module.data.len(), module.constructors[0].priority), (1, 1, 5));
    assert_eq!(module.symbols[module.symbols.find("floor").unwrap()].linkage, Linkage::Import);
}

#[test]
fn stack_objects_share_memory_only_when_their_lifetimes_are_apart() {
    let frame_bytes = |order: &str| {
        let marker = |word: &str| {
            let (edge, object) = word.split_once(':').unwrap();
            match edge {
                "load" => format!("load i8, ptr %{object}\n"),
                _ => format!("call void @llvm.lifetime.{edge}.p0(ptr %{object})\n"),
            }
        };
        let markers: String = order.split(' ').map(marker).collect();
        let objects = "%a = alloca [100 x i8]\n%b = alloca [20 x i8]\n%c = alloca [3 x i8]";
        let module =
            read(&format!("define void @f() {{\n{objects}\nbr label %loop\nloop:\n{markers}br label %loop\n}}"));
        function(&module, "f").stack.values().map(|object| object.size).sum::<u32>()
    };
    assert_eq!(frame_bytes("start:a end:a start:b end:b"), 103);
    assert_eq!(frame_bytes("start:b start:a end:b start:c end:a end:c"), 120);
    assert_eq!(frame_bytes("start:a end:a start:b"), 123, "the back edge keeps b alive");
    assert_eq!(frame_bytes("start:a end:a start:b load:b end:b"), 123, "b is yet to leave memory");
}
