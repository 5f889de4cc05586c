//! gdb and perf know JIT functions by name.

use super::*;

const PROGRAM: &str = "
function @innermost(%rounds: i64) -> i64 {
entry:
    jump again
again:
    %left:i64 = phi [%rounds, entry], [%next, again]
    %state:i64 = phi [1, entry], [%mixed, again]
    %next = sub %left, 1
    %square = mul %state, %state
    %mixed = xor %square, %left
    %more = icmp %next, 0, ne
    branch %more, again, done
done:
    %id:i32 = call @getpid()
    ret %mixed
}
function @between(%rounds: i64) -> i64 {
    big = stack 5000 align(64)
    store %rounds, big !volatile
    %a:i64 = call @innermost(%rounds)
    %b = add %a, %rounds
    ret %b
}
function @main() -> i32 {
    %result:i64 = call @between(i64 300000000)
    ret 0
}";

#[test]
#[ignore = "needs gdb"]
fn gdb_breaks_by_name_and_shows_every_frame() {
    let desk = Desk::new();
    desk.write("p.mir", PROGRAM);
    for tier in TIERS {
        let commands = "-ex 'set breakpoint pending on' -ex 'break innermost' -ex run -ex backtrace";
        let session = desk.ok(&format!("gdb -nx -batch {commands} --args tiedown run p.mir {tier} --gdb 2>&1"));
        let frames: Vec<_> = session.lines().filter(|line| line.starts_with('#')).collect();
        assert!(frames.len() > 4, "{session}");
        for (frame, name) in frames.iter().zip([" innermost ", " between ", " main ", "tiedown::"]) {
            assert!(frame.contains(name), "{session}");
        }
    }
}

#[test]
#[ignore = "needs perf, and leave to use it"]
fn perf_charges_samples_to_the_function() {
    let desk = Desk::new();
    desk.write("p.mir", PROGRAM);
    let record =
        "perf record -o perf.data -q -N -e cpu-clock:u -- sh -c 'echo $$ > pid; exec tiedown run p.mir --perf'";
    let report = desk.ok(&format!(
        "{record} && perf report -i perf.data -q --stdio --sort symbol 2>&1; rm /tmp/perf-$(cat pid).map"
    ));
    assert!(report.lines().find(|line| line.contains("[.]")).is_some_and(|top| top.contains("innermost")), "{report}");
}
