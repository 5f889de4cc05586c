//! Where arguments and results go.

use tiedown_mir::target::Abi;
use tiedown_mir::{Conv, PReg, Passing, Signature, Target, Type};

/// Where one argument or result goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In a register.
    Reg(PReg),
    /// In two registers, low half first.
    Pair(PReg, PReg),
    /// At this offset in the stack argument area.
    Stack(u32),
}

/// Hands out the places of a list of arguments or results, in order.
#[derive(Clone, Debug)]
pub struct Assigner {
    abi: &'static Abi,
    word_bytes: u32,
    ints: &'static [PReg],
    floats: &'static [PReg],
    /// The integer registers taken or skipped.
    pub ints_used: usize,
    /// The float registers taken.
    pub floats_used: usize,
    /// The end of the last place on the stack.
    pub stack_end: u32,
    /// How many values follow the last to the stack, as the rest of a split integer or of an aggregate.
    following: u8,
}

impl Assigner {
    /// For the arguments of a call in `conv`.
    #[inline]
    pub fn arguments(target: &dyn Target, conv: Conv) -> Self {
        let convention = target.convention(conv);
        Self::new(target.abi(), convention.int_args, convention.float_args, 0)
    }

    #[inline]
    fn new(abi: &'static Abi, ints: &'static [PReg], floats: &'static [PReg], stack_end: u32) -> Self {
        let word_bytes = abi.word.bytes(abi.word);
        Assigner { abi, word_bytes, ints, floats, ints_used: 0, floats_used: 0, stack_end, following: 0 }
    }

    /// For the results of a call in `conv`. Those on the stack lie above its `stack_bytes` of arguments.
    #[inline]
    pub fn results(target: &dyn Target, conv: Conv, stack_bytes: u32) -> Self {
        let convention = target.convention(conv);
        Self::new(target.abi(), convention.int_results, convention.float_results, stack_bytes)
    }

    /// The assigner once it has placed the named parameters of `signature`.
    pub(crate) fn after_parameters(target: &dyn Target, signature: &Signature) -> Self {
        let mut assigner = Self::arguments(target, signature.conv);
        for param in &signature.params {
            assigner.next(param.ty, param.passing);
        }
        assigner
    }

    /// The place of the next value.
    #[inline(always)]
    pub fn next(&mut self, ty: Type, passing: Passing) -> Place {
        let (bytes, word) = (ty.bytes(self.abi.word), self.word_bytes);
        let in_floats = (ty.is_float() || ty.is_vector()) && !self.floats.is_empty();
        if (self.following > 0 || !matches!(passing, Passing::Value))
            && let Some(place) = self.next_marked(bytes, passing, in_floats)
        {
            return place;
        }
        if in_floats {
            let Some(&reg) = self.floats.get(self.floats_used) else { return self.on_stack(bytes, bytes) };
            self.floats_used += 1;
            return Place::Reg(reg);
        }
        let (words, first) = if bytes <= word { (1, self.ints_used) } else { (2, self.ints_used.next_multiple_of(2)) };
        let together = if matches!(passing, Passing::Split) { 2 } else { 1 };
        if first + words * together > self.ints.len() {
            self.following = u8::from(together == 2);
            if !self.abi.back_fills {
                self.ints_used = self.ints.len();
            }
            return self.on_stack(bytes, (bytes * together as u32).min(self.abi.stack_align));
        }
        self.ints_used = first + words;
        if words == 1 { Place::Reg(self.ints[first]) } else { Place::Pair(self.ints[first], self.ints[first + 1]) }
    }

    /// The place of the next value, if its mark or that of an earlier one settles it.
    #[inline(never)]
    fn next_marked(&mut self, bytes: u32, passing: Passing, in_floats: bool) -> Option<Place> {
        match passing {
            _ if self.following > 0 => {
                self.following -= 1;
                Some(self.take(bytes, 1, 1))
            }
            Passing::Value | Passing::Extended(_) => None,
            Passing::ByVal { size, align } => Some(self.take(size.max(8), align, self.abi.by_value_align)),
            Passing::ResultAddress => self.abi.result_address.map(Place::Reg),
            Passing::Split => {
                self.ints_used = self.ints_used.next_multiple_of(1 + usize::from(self.abi.aligns_halves));
                None
            }
            Passing::Members { count, align } => {
                let (used, all) = if in_floats {
                    (&mut self.floats_used, self.floats.len())
                } else {
                    (&mut self.ints_used, self.ints.len())
                };
                if *used + usize::from(count) <= all {
                    return None;
                }
                (*used, self.following) = (all, count.saturating_sub(1));
                Some(self.take(bytes, u32::from(align).max(self.word_bytes).min(self.abi.stack_align), 1))
            }
        }
    }

    /// The bytes of stack that the places so far take, padded to the stack's alignment.
    #[inline]
    pub fn stack_bytes(&self) -> u32 {
        (self.stack_end + self.abi.stack_align - 1) & self.abi.stack_align.wrapping_neg()
    }

    fn on_stack(&mut self, bytes: u32, align: u32) -> Place {
        self.take(bytes, align, self.word_bytes)
    }

    #[inline(never)]
    fn take(&mut self, bytes: u32, align: u32, unit: u32) -> Place {
        // Sizes stop here, well short of overflow, and the frame is then refused as too large.
        const CEILING: u32 = 1 << 30;
        let offset = self.stack_end.next_multiple_of(align.clamp(unit, CEILING));
        self.stack_end = (offset + bytes.min(CEILING).next_multiple_of(unit)).min(CEILING);
        Place::Stack(offset)
    }
}

/// The bytes of a function's named stack arguments, padded: what it pops if its convention says so.
pub fn incoming_bytes(target: &dyn Target, signature: &Signature) -> u32 {
    Assigner::after_parameters(target, signature).stack_bytes()
}

/// The bytes of its arguments that a function pops.
pub fn popped_bytes(target: &dyn Target, signature: &Signature) -> u32 {
    if target.convention(signature.conv).callee_pops { incoming_bytes(target, signature) } else { 0 }
}
