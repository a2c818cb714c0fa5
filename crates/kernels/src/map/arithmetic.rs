//! One chain of arithmetic over one chunk.

use fearless_simd::{Level, f32x16, prelude::*};

use super::chain::{Affine, Chain, Choice};
use super::lookahead::Upcoming;
use super::{Binary, Map, Step, Unary, math};
use crate::dispatch::with_simd;
use crate::lanes::{LANES, clamp, maximum, minimum};
use crate::prefetch::prefetch;

/// The values of a step: a run of floats, or one vector that stands for all of them.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    start: *const f32,
    /// Applied to every position, so that one loop serves both kinds.
    mask: usize,
}

impl Operand {
    pub(super) const NONE: Self = Self::repeated(core::ptr::null());

    pub(super) const fn run(start: *const f32) -> Self {
        Self { start, mask: usize::MAX }
    }

    pub(super) const fn repeated(start: *const f32) -> Self {
        Self { start, mask: 0 }
    }

    pub(super) fn start(self) -> *const f32 {
        self.start
    }
}

/// Where a step's values go.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) start: *mut f32,
    pub(super) len: usize,
    pub(super) upcoming: Upcoming,
}

/// Computes `chain`, which is a constant or reads only other steps.
///
/// # Safety
/// `target` must be writable and hold at least one vector. Each of `values` that the chain reads
/// must be readable for as many floats (for one vector, if repeated) and must not overlap it.
pub(super) unsafe fn apply(
    level: Level,
    chain: Chain,
    values: &[Operand; Map::MAX_STEPS],
    target: Target,
) {
    with_simd!(level, simd => apply_chain(Sweep { simd, values, target }, chain));
}

/// The arguments of [`apply`], which its caller has vouched for.
#[derive(Clone, Copy)]
struct Sweep<'a, S> {
    simd: S,
    values: &'a [Operand; Map::MAX_STEPS],
    target: Target,
}

impl<S: Simd> Sweep<'_, S> {
    #[inline(always)]
    fn operand(self, step: u8) -> Operand {
        self.values[usize::from(step)]
    }

    /// Stores `function(operands)` for each vector. A ragged end is covered by a last vector that
    /// overlaps the one before.
    #[inline(always)]
    fn run<const N: usize>(
        self,
        chain: Chain,
        operands: [Operand; N],
        function: impl Fn([f32x16<S>; N]) -> f32x16<S>,
    ) {
        let (mut at, last) = (0, self.target.len - LANES);
        let (mut end, mut fetched) = (last, 0);
        loop {
            while at <= end {
                let mut arguments = [f32x16::splat(self.simd, 0.0); N];
                for (argument, Operand { start, mask }) in arguments.iter_mut().zip(operands) {
                    // SAFETY: `at + LANES <= len`, and `apply`'s caller vouches for that many.
                    let lanes = unsafe { start.add(at & mask).cast::<[f32; LANES]>().read() };
                    *argument = f32x16::load_array(self.simd, lanes);
                }
                for start in &self.target.upcoming.starts[..chain.fetches()] {
                    prefetch(start.wrapping_add(fetched));
                }
                fetched += self.target.upcoming.pace;
                let lanes = function(arguments).to_array();
                // SAFETY: as above.
                unsafe { self.target.start.add(at).cast::<[f32; LANES]>().write(lanes) };
                at += LANES;
            }
            if at == self.target.len {
                return;
            }
            (at, end) = (last, last);
        }
    }
}

#[inline(always)]
fn apply_chain<S: Simd>(sweep: Sweep<'_, S>, chain: Chain) {
    // Subtracting 0, adding -0 and multiplying by 1 change no float, not even a zero's sign.
    static ZEROS: [[f32; LANES]; 2] = [[0.0; LANES], [-0.0; LANES]];
    static ONES: [f32; LANES] = [1.0; LANES];
    let operand_or = |step: Option<u8>, identity: &[f32; LANES]| {
        step.map_or(Operand::repeated(identity.as_ptr()), |step| sweep.operand(step))
    };
    match chain {
        Chain::Single(step) => apply_step(sweep, step),
        Chain::Choice(Choice { less: [a, b], then, otherwise, factor }) => {
            let [a, b, then, otherwise] = [a, b, then, otherwise].map(|step| sweep.operand(step));
            sweep.run(
                chain,
                [a, b, then, otherwise, operand_or(factor, &ONES)],
                #[inline(always)]
                |[a, b, then, otherwise, factor]| a.simd_lt(b).select(then, otherwise * factor),
            );
        }
        Chain::Affine(Affine { x, centre, factor, terms, limits }) => {
            let [first, second] = terms.map(|term| operand_or(term, &ZEROS[1]));
            sweep.run(
                chain,
                [
                    sweep.operand(x),
                    operand_or(centre, &ZEROS[0]),
                    sweep.operand(factor),
                    first,
                    second,
                ],
                #[inline(always)]
                |[x, centre, factor, first, second]| {
                    clamp(x.simd, (x - centre) * factor + first + second, limits)
                },
            );
        }
    }
}

#[inline(always)]
fn apply_step<S: Simd>(sweep: Sweep<'_, S>, step: Step) {
    macro_rules! each {
        ($($step:ident),* => $value:expr) => {
            sweep.run(
                Chain::Single(step),
                [$(sweep.operand($step)),*],
                #[inline(always)]
                |[$($step),*]| $value,
            )
        };
    }
    let simd = sweep.simd;
    let (zero, one) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 1.0));
    match step {
        Step::Constant(value) => each!(=> f32x16::splat(simd, value)),
        Step::Clamp(x, low, high) => each!(x => clamp(simd, x, [low, high])),
        Step::Select(test, a, b) => each!(test, a, b => test.simd_eq(zero).select(b, a)),
        Step::Unary(function, x) => match function {
            Unary::Neg => each!(x => -x),
            Unary::Abs => each!(x => x.abs()),
            Unary::Sign => each!(x => x.abs().simd_gt(zero).select(one.copysign(x), zero)),
            Unary::Sqrt => each!(x => x.sqrt()),
            Unary::Exp => each!(x => math::exp(x)),
            Unary::Expm1 => each!(x => math::expm1(x)),
            Unary::Log => each!(x => math::log(x)),
            Unary::Log1p => each!(x => math::log1p(x)),
            Unary::Tanh => each!(x => math::tanh(x)),
            Unary::Sigmoid => each!(x => math::sigmoid(x)),
            Unary::Erf => each!(x => math::erf(x)),
            Unary::Floor => each!(x => math::floor(x)),
            Unary::Round => each!(x => math::round(x)),
            Unary::Sin => each!(x => by_lane(x, x, |x, _| libm::sinf(x))),
            Unary::Cos => each!(x => by_lane(x, x, |x, _| libm::cosf(x))),
        },
        Step::Binary(function, a, b) => match function {
            Binary::Add => each!(a, b => a + b),
            Binary::Sub => each!(a, b => a - b),
            Binary::Mul => each!(a, b => a * b),
            Binary::Div => each!(a, b => a / b),
            Binary::Pow => each!(a, b => by_lane(a, b, libm::powf)),
            Binary::Max => each!(a, b => maximum(a, b)),
            Binary::Min => each!(a, b => minimum(a, b)),
            Binary::Less => each!(a, b => a.simd_lt(b).select(one, zero)),
            Binary::LessOrEqual => each!(a, b => a.simd_le(b).select(one, zero)),
            Binary::Equal => each!(a, b => a.simd_eq(b).select(one, zero)),
        },
        Step::Input(_) | Step::Previous(_) | Step::Scalar(_) | Step::Uniform(_) => {
            unreachable!("the evaluator loads these")
        }
    }
}

#[inline(always)]
fn by_lane<S: Simd>(a: f32x16<S>, b: f32x16<S>, function: fn(f32, f32) -> f32) -> f32x16<S> {
    // Out of line, so that all levels and functions share one loop.
    #[inline(never)]
    fn update(a: &mut [f32], b: &[f32], function: fn(f32, f32) -> f32) {
        a.iter_mut().zip(b).for_each(|(a, &b)| *a = function(*a, b));
    }
    let mut lanes = a.to_array();
    update(&mut lanes, &b.to_array(), function);
    f32x16::load_array(a.simd, lanes)
}
