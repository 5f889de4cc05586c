//! Whose definition of a name a module gets.

use super::*;

fn run(jit: &Jit, loaded: Result<Loaded>, argument: i64) -> i64 {
    call(jit, loaded.unwrap_or_else(|error| panic!("{error}")).find("test").unwrap(), argument)
}

fn load_program(jit: &Jit, text: &str) -> Result<Loaded> {
    let module = parse(text);
    jit.load_program(&module, &checked(OptLevel::O2).compile_module(&module, Batch::default())?)
}

#[test]
fn a_weak_definition_gives_way_as_the_loader_would_have_it() {
    for (header, as_library, as_program) in [
        ("weak function @labs(%x: i64) -> i64", 5, 0),
        ("weak comdat(\"labs\") function @labs(%x: i64) -> i64", 5, 5),
        ("weak hidden function @labs(%x: i64) -> i64", 0, 0),
        ("function @labs(%x: i64) -> i64", 0, 0),
    ] {
        let text = format!(
            "{header} {{\n ret 0\n}}\nfunction @test(%x: i64) -> i64 {{\n %r:i64 = call @labs(%x)\n ret %r\n}}"
        );
        let [library, program] = &[(); 2].map(|()| Jit::new().unwrap());
        assert_eq!(run(library, load(library, OptLevel::O2, &text), -5), as_library, "{header}");
        assert_eq!(run(program, load_program(program, &text), -5), as_program, "{header}");
    }
}

#[test]
fn common_data_is_shared_where_it_fits() {
    let text = |name: &str, size: u32| {
        format!(
            "common data @{name} size({size}) writable {{ }}\nlocal function @test(%x: i64) -> i64 {{\n %r:i64 = bitcast @{name}\n ret %r\n}}"
        )
    };
    let jit = &Jit::new().unwrap();
    let address = |name, size| run(jit, load(jit, OptLevel::O0, &text(name, size)), 0);
    assert_eq!(address("shared", 16), address("shared", 8));
    assert_fails(load(jit, OptLevel::O0, &text("shared", 17)), "has 17 bytes, but it is defined already with 16");
    assert_fails(load(jit, OptLevel::O0, &text("optind", 8)), "has 8 bytes, but it is defined already with 4");
    let own = |name| {
        let other = Jit::new().unwrap();
        other.address(other.declare_import(name).unwrap()).unwrap() as i64
    };
    assert!(address("optind", 4) == own("optind") && address("index", 4) != own("index"));
}

#[test]
fn a_replacement_that_a_library_would_not_see_is_refused() {
    let text = |replaced: &str, used: &str| {
        format!(
            "function @{replaced}(%x: i64) -> i64 {{\n ret 7\n}}\nfunction @test(%x: i64) -> i64 {{\n call @{used}(%x)\n ret %x\n}}"
        )
    };
    let load = |replaced, used| load(&Jit::new().unwrap(), OptLevel::O0, &text(replaced, used));
    assert_fails(load("malloc", "strdup"), "replaces @malloc, but");
    assert_fails(load("malloc", "free"), "libc.so.6 would go on using its own");
    load("malloc", "puts").unwrap();
    load("strlen", "strdup").unwrap();
    // SAFETY: it is the C++ library.
    unsafe { tiedown::load_library("libstdc++.so.6") }.unwrap();
    assert_fails(load("_Znwm", "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE7reserveEm"), "libstdc++");
    load("_Znwm", "__cxa_allocate_exception").unwrap();
    let handler = text("_ZSt15set_new_handlerPFvvE", "_Znwm");
    super::load(&Jit::new().unwrap(), OptLevel::O0, &handler).unwrap();
    assert_fails(load_program(&Jit::new().unwrap(), &handler), "libstdc++");
}

#[test]
fn a_thread_local_of_the_process_is_imported_as_one() {
    in_each_tier(|jit, compiler| {
        let errno = jit.declare_import("errno").unwrap();
        let (f, _) = compiler.add(|b, _| {
            let address = b.thread_address(errno);
            b.bitcast(Type::I64, address)
        });
        // SAFETY: it cannot fail.
        let agrees = || call(jit, f, 0) == unsafe { libc::__errno_location() } as i64;
        assert!(agrees() && std::thread::scope(|threads| threads.spawn(agrees).join().unwrap()));
    });
}

#[test]
fn a_section_lies_between_its_bounds() {
    let text = r#"
        weak_import data @__start_hooks
        import data @__stop_hooks
        local data @first section("hooks") align(8) { i64 20 }
        data @between { i64 1000 }
        local data @second section("hooks") align(8) writable { i64 3 }
        function @test(%x: i64) -> i64 {
            %start:i64 = bitcast @__start_hooks
            %stop:i64 = bitcast @__stop_hooks
            %len = sub %stop, %start
            %at = ptr_add @__start_hooks, %x
            %v:i64 = load %at
            %r = mul %v, %len
            ret %r
        }"#;
    let jit = &Jit::new().unwrap();
    let loaded = load(jit, OptLevel::O2, text);
    assert_eq!([0, 8].map(|offset| run(jit, loaded.clone(), offset)), [320, 48]);
}

#[test]
fn constructors_come_from_every_section_and_only_for_definitions_that_stay() {
    let functions: String = "abcde".chars().map(|name| format!("local function @{name}() {{\n ret\n}}\n")).collect();
    let text = format!(
        r#"weak data @guarded {{ i64 0 }}
        constructor @a key(@guarded)
        local data @old section(".ctors") {{ @c, @b }}
        local data @sooner section(".ctors.65435") {{ @d }}
        local data @early section(".preinit_array") {{ @e }}
        {functions}"#
    );
    let jit = Jit::new().unwrap();
    for expected in ["edabc", "edbc"] {
        let loaded = load(&jit, OptLevel::O0, &text).unwrap();
        let expected: Vec<_> = expected.chars().map(|name| loaded.find(&name.to_string()).unwrap()).collect();
        assert_eq!(loaded.constructors(), expected);
    }
}
