//! Every integer operation at odd and even widths, against a model in Rust.

use tiedown_mir::interpret::Interpreter;

use crate::{call, read, run};

/// Two operands of one width.
#[derive(Clone, Copy)]
struct Case {
    bits: u32,
    a: u128,
    b: u128,
}

impl Case {
    fn mask(self) -> u128 {
        u128::MAX >> (128 - self.bits)
    }

    fn signed(self) -> (i128, i128) {
        let extend = |value: u128| (value as i128) << (128 - self.bits) >> (128 - self.bits);
        (extend(self.a), extend(self.b))
    }

    fn amount(self) -> Option<u32> {
        (self.b < self.bits.into()).then_some(self.b as u32)
    }

    fn clamp(self, value: i128) -> i128 {
        let most = (self.mask() >> 1) as i128;
        value.clamp(-most - 1, most)
    }

    fn overflows(self, operation: fn(i128, i128) -> Option<i128>) -> Option<u128> {
        Some(operation(self.signed().0, self.signed().1).is_none_or(|value| self.clamp(value) != value).into())
    }

    fn divide(self, operation: fn(i128, i128) -> Option<i128>) -> Option<u128> {
        (self.overflows(i128::checked_div) == Some(0))
            .then(|| operation(self.signed().0, self.signed().1).unwrap() as u128)
    }
}

/// Gives nothing where LLVM leaves the result undefined.
type Model = fn(Case) -> Option<u128>;

/// Code that computes `%r` from `%a` and `%b`. `T` is their type.
const OPERATIONS: &[(&str, Model)] = &[
    ("%r = add T %a, %b", |c| Some(c.a.wrapping_add(c.b))),
    ("%r = sub T %a, %b", |c| Some(c.a.wrapping_sub(c.b))),
    ("%r = mul T %a, %b", |c| Some(c.a.wrapping_mul(c.b))),
    ("%r = udiv T %a, %b", |c| c.a.checked_div(c.b)),
    ("%r = urem T %a, %b", |c| c.a.checked_rem(c.b)),
    ("%r = sdiv T %a, %b", |c| c.divide(i128::checked_div)),
    ("%r = srem T %a, %b", |c| c.divide(i128::checked_rem)),
    ("%r = sdiv exact T %a, 12", |c| (c.bits > 4 && c.signed().0 % 12 == 0).then(|| (c.signed().0 / 12) as u128)),
    ("%r = shl T %a, %b", |c| Some(c.a << c.amount()?)),
    ("%r = lshr T %a, %b", |c| Some(c.a >> c.amount()?)),
    ("%r = ashr T %a, %b", |c| Some((c.signed().0 >> c.amount()?) as u128)),
    ("%c = icmp slt T %a, %b  %r = select i1 %c, T 1, T 0", |c| Some((c.signed().0 < c.signed().1).into())),
    ("%c = icmp uge T %a, %b  %r = select i1 %c, T 1, T 0", |c| Some((c.a >= c.b).into())),
    ("%c = icmp eq T %a, -1  %r = select i1 %c, T 1, T 0", |c| Some((c.a == c.mask()).into())),
    ("%r = call T @llvm.smin.T(T %a, T %b)", |c| Some(c.signed().0.min(c.signed().1) as u128)),
    ("%r = call T @llvm.umax.T(T %a, T %b)", |c| Some(c.a.max(c.b))),
    ("%r = call T @llvm.abs.T(T %a, i1 false)", |c| Some(c.signed().0.unsigned_abs())),
    ("%r = call T @llvm.ctlz.T(T %a, i1 false)", |c| Some((c.a.leading_zeros() + c.bits - 128).into())),
    ("%r = call T @llvm.cttz.T(T %a, i1 false)", |c| Some(c.a.trailing_zeros().min(c.bits).into())),
    ("%r = call T @llvm.ctpop.T(T %a)", |c| Some(c.a.count_ones().into())),
    ("%r = call T @llvm.bitreverse.T(T %a)", |c| Some(c.a.reverse_bits() >> (128 - c.bits))),
    ("%r = call T @llvm.fshl.T(T %a, T -1, T %b)", |c| {
        let by = c.b % u128::from(c.bits);
        Some(c.a << by | ((1 << by) - 1))
    }),
    ("%r = call T @llvm.fshr.T(T %a, T %a, T %b)", |c| {
        let by = (c.b % u128::from(c.bits)) as u32;
        Some(c.a >> by | c.a.unbounded_shl(c.bits - by))
    }),
    ("%r = call T @llvm.uadd.sat.T(T %a, T %b)", |c| Some(c.a.saturating_add(c.b).min(c.mask()))),
    ("%r = call T @llvm.usub.sat.T(T %a, T %b)", |c| Some(c.a.saturating_sub(c.b))),
    ("%r = call T @llvm.sadd.sat.T(T %a, T %b)", |c| Some(c.clamp(c.signed().0.saturating_add(c.signed().1)) as u128)),
    ("%r = call T @llvm.ssub.sat.T(T %a, T %b)", |c| Some(c.clamp(c.signed().0.saturating_sub(c.signed().1)) as u128)),
    ("%r = call T @llvm.scmp.T.T(T %a, T %b)", |c| {
        (c.bits > 1).then(|| c.signed().0.cmp(&c.signed().1) as i128 as u128)
    }),
    ("%p = call {T, i1} @llvm.smul.with.overflow.T(T %a, T %b) OVERFLOWED", |c| c.overflows(i128::checked_mul)),
    ("%p = call {T, i1} @llvm.ssub.with.overflow.T(T %a, T %b) OVERFLOWED", |c| c.overflows(i128::checked_sub)),
    ("%p = call {T, i1} @llvm.umul.with.overflow.T(T %a, T %b) OVERFLOWED", |c| {
        Some(c.a.checked_mul(c.b).is_none_or(|product| product > c.mask()).into())
    }),
    ("%m = alloca T  store T %a, ptr %m  %r = load T, ptr %m", |c| Some(c.a)),
    ("switch T %a, label %n [T -1, label %y]  y: br label %n  n: %r = phi T [%b, %y], [0, %0]", |c| {
        Some(if c.a == c.mask() { c.b } else { 0 })
    }),
    // Through integers of several limbs.
    (
        "%x = sext T %a to i300  %y = zext T %b to i300  %z = mul i300 %x, %y  %s = sub i300 %z, %x  %r = trunc i300 %s to T",
        |c| Some(c.a.wrapping_mul(c.b).wrapping_sub(c.a)),
    ),
    (
        "%x = sext T %a to i300  %y = zext T %b to i300  %u = shl i300 %x, %y  %d = ashr i300 %u, 70  %r = trunc i300 %d to T",
        |c| {
            (c.b < 170).then(|| {
                if c.b < 70 { (c.signed().0 >> (70 - c.b)) as u128 } else { (c.signed().0 << (c.b - 70)) as u128 }
            })
        },
    ),
    ("%x = sext T %a to i130  %y = sext T %b to i130  %c = icmp sgt i130 %x, %y  %r = select i1 %c, T 1, T 0", |c| {
        Some((c.signed().0 > c.signed().1).into())
    }),
];

#[test]
fn integers_of_every_width_follow_the_model() {
    for bits in [1, 2, 7, 8, 17, 24, 32, 33, 64, 65, 104, 128] {
        let mask = u128::MAX >> (128 - bits);
        let samples = [0, 1, 5, 36, 100, mask, mask.wrapping_sub(35), mask >> 1, !(mask >> 1), u128::MAX / 7];
        for (code, model) in OPERATIONS {
            let code = code.replace("OVERFLOWED", "%o = extractvalue {T, i1} %p, 1  %r = select i1 %o, T 1, T 0");
            let text = format!("define T @f(T %a, T %b) {{\n{code}\nret T %r\n}}").replace('T', &format!("i{bits}"));
            let module = read(&text);
            let mut interpreter = Interpreter::new(&module).unwrap();
            for (a, b) in samples.into_iter().flat_map(|a| samples.map(|b| (a & mask, b & mask))) {
                let Some(expected) = model(Case { bits, a, b }) else { continue };
                // The bits above the width are not zero, and must not matter.
                let found = call(&module, &mut interpreter, &[a | !mask, b | (u128::MAX / 3) & !mask]);
                assert_eq!(found & mask, expected & mask, "{text}\non {a:#x} and {b:#x}");
            }
        }
    }
}

#[test]
fn each_float_class_is_told_apart() {
    let positive = [f64::from_bits(0), f64::from_bits(1), f64::MAX, f64::INFINITY].map(f64::to_bits);
    let nans = [0x7FF0_0000_0000_0001, 0xFFF8_0000_0000_0000];
    let classes: Vec<u64> =
        nans.into_iter().chain(positive.iter().rev().map(|bits| bits | 1 << 63)).chain(positive).collect();
    for mask in (0..10).map(|bit| 1 << bit).chain([0x1F8, 0x207, 0x2A9]) {
        let text = format!(
            "define i1 @f(double %x) {{\n%r = call i1 @llvm.is.fpclass.f64(double %x, i32 {mask})\nret i1 %r\n}}"
        );
        for (class, &bits) in classes.iter().enumerate() {
            assert_eq!(run(&text, &[bits.into()]), mask >> class & 1, "class {class} in {mask:#x}");
        }
    }
}

#[test]
fn minimum_orders_zeros_and_spreads_nan() {
    let text =
        "define float @f(float %a, float %b) {\n%r = call float @llvm.minimum.f32(float %a, float %b)\nret float %r\n}";
    let minimum = |a: f32, b: f32| f32::from_bits(run(text, &[a.to_bits().into(), b.to_bits().into()]) as u32);
    assert!(minimum(0.0, -0.0).is_sign_negative() && minimum(-0.0, 0.0).is_sign_negative());
    assert!(minimum(1.0, f32::NAN).is_nan());
    assert_eq!(minimum(2.0, -3.0), -3.0);
}

#[test]
fn halves_round_away_from_zero() {
    let rounding = |ty| format!("define {ty} @f({ty} %x) {{ %r = call {ty} @llvm.round({ty} %x)  ret {ty} %r }}");
    for tie in [0.0, 0.5, 1.5, 2.5, 8_388_607.5, 8_388_609.0, 4_503_599_627_370_495.5, 1e30, f64::INFINITY] {
        for (wide, narrow) in [tie, -tie].map(|tie| (tie, tie as f32)) {
            for x in [wide.next_down(), wide, wide.next_up()] {
                assert_eq!(run(&rounding("double"), &[x.to_bits().into()]), x.round().to_bits().into(), "{x}");
            }
            for x in [narrow.next_down(), narrow, narrow.next_up()] {
                assert_eq!(run(&rounding("float"), &[x.to_bits().into()]), x.round().to_bits().into(), "{x}");
            }
        }
    }
}

#[test]
fn vectors_are_compared_packed_masked_and_reduced() {
    let text = "@table = global <4 x i32> <i32 10, i32 20, i32 30, i32 40>
        define i32 @f(i32 %limit) {
          %one = insertelement <4 x i32> poison, i32 %limit, i64 0
          %all = shufflevector <4 x i32> %one, <4 x i32> poison, <4 x i32> zeroinitializer
          %mask = icmp ult <4 x i32> <i32 3, i32 0, i32 1, i32 2>, %all
          %kept = call <4 x i32> @llvm.masked.load.v4i32.p0(ptr @table, i32 4, <4 x i1> %mask, <4 x i32> splat (i32 100))
          %sum = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %kept)
          %bits = bitcast <4 x i1> %mask to i4
          %wide = zext i4 %bits to i32
          %high = mul i32 %wide, 1000
          %r = add i32 %high, %sum
          ret i32 %r
        }";
    assert_eq!(run(text, &[2]), 0b0110 * 1000 + 100 + 20 + 30 + 100);
}

#[test]
fn the_first_set_lane_is_found() {
    let text = "define i32 @f(i32 %bits) {
          %low = trunc i32 %bits to i4
          %mask = bitcast i4 %low to <4 x i1>
          %r = call i32 @llvm.experimental.cttz.elts.i32.v4i1(<4 x i1> %mask, i1 false)
          ret i32 %r
        }";
    assert_eq!([0b0001, 0b0110, 0b1000, 0].map(|bits| run(text, &[bits])), [0, 1, 3, 4]);
}
