//! Element-wise expressions, written with ordinary operators.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use tightfit_kernels::{Binary, Step, Unary};

use crate::Scalar;

/// The steps written so far. Equal steps are shared.
#[derive(Default)]
pub(crate) struct Tape(RefCell<Vec<Step>>);

impl Tape {
    pub(crate) fn push(&self, step: Step) -> Expr<'_> {
        let mut steps = self.0.borrow_mut();
        let index = steps.iter().position(|known| *known == step).unwrap_or_else(|| {
            steps.push(step);
            steps.len() - 1
        });
        Expr { tape: self, step: u8::try_from(index).expect("an expression has under 256 steps") }
    }

    /// Writes `steps` again, with `input` in place of each [`Step::Input`].
    pub(crate) fn replay<'t>(
        &'t self,
        steps: &[Step],
        input: impl Fn(usize) -> Expr<'t>,
    ) -> Vec<Expr<'t>> {
        let mut values: Vec<Expr<'t>> = Vec::with_capacity(steps.len());
        for &step in steps {
            values.push(match step {
                Step::Input(index) => input(index.into()),
                _ => self.push(renumber(step, |old| values[usize::from(old)].step)),
            });
        }
        values
    }

    pub(crate) fn into_steps(self) -> Vec<Step> {
        self.0.into_inner()
    }
}

/// The same step, reading `new(old)` for each step that it read.
pub(crate) fn renumber(step: Step, mut new: impl FnMut(u8) -> u8) -> Step {
    match step {
        Step::Unary(op, a) => Step::Unary(op, new(a)),
        Step::Binary(op, a, b) => Step::Binary(op, new(a), new(b)),
        Step::Clamp(a, low, high) => Step::Clamp(new(a), low, high),
        Step::Select(a, b, c) => Step::Select(new(a), new(b), new(c)),
        leaf => leaf,
    }
}

/// One element of a tensor, in a formula. Its gradient follows from the formula.
#[derive(Clone, Copy)]
pub struct Expr<'t> {
    tape: &'t Tape,
    pub(crate) step: u8,
}

/// An [`Expr`] or a number.
pub trait Operand<'t>: Copy {
    /// This, in the same formula as `other`.
    fn beside(self, other: Expr<'t>) -> Expr<'t>;
}

impl<'t> Operand<'t> for Expr<'t> {
    fn beside(self, _: Expr<'t>) -> Expr<'t> {
        self
    }
}

impl<'t> Operand<'t> for f32 {
    fn beside(self, other: Expr<'t>) -> Expr<'t> {
        other.tape.push(Step::Constant(self))
    }
}

impl<'t> Operand<'t> for Scalar {
    fn beside(self, other: Expr<'t>) -> Expr<'t> {
        other.tape.push(Step::Scalar(self as u8))
    }
}

impl<'t> Expr<'t> {
    /// A function of this.
    pub fn unary(self, op: Unary) -> Self {
        self.tape.push(Step::Unary(op, self.step))
    }

    /// A function of this and another.
    pub fn binary(self, op: Binary, other: impl Operand<'t>) -> Self {
        let other = other.beside(self);
        let neutral = match op {
            Binary::Mul | Binary::Div => Some(1.0),
            Binary::Add | Binary::Sub => Some(0.0),
            _ => None,
        };
        if neutral.is_some() && other.number() == neutral {
            return self;
        }
        if op == Binary::Mul && self.number() == neutral {
            return other;
        }
        self.tape.push(Step::Binary(op, self.step, other.step))
    }

    /// This, limited to `[low, high]`. The gradient is 0 at the limits.
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.tape.push(Step::Clamp(self.step, low, high))
    }

    /// `then` where this is not 0, and `otherwise` elsewhere.
    pub fn select(self, then: impl Operand<'t>, otherwise: impl Operand<'t>) -> Self {
        self.tape.push(Step::Select(self.step, then.beside(self).step, otherwise.beside(self).step))
    }

    /// 1 where this is the smaller, and 0 elsewhere.
    pub fn less(self, other: impl Operand<'t>) -> Self {
        self.binary(Binary::Less, other)
    }

    /// 1 where this is the larger, and 0 elsewhere.
    pub fn greater(self, other: impl Operand<'t>) -> Self {
        other.beside(self).less(self)
    }

    /// 1 where the two are equal, and 0 elsewhere.
    pub fn equal(self, other: impl Operand<'t>) -> Self {
        self.binary(Binary::Equal, other)
    }

    /// This to a power, by cheaper means for the usual exponents.
    pub fn pow(self, exponent: impl Operand<'t>) -> Self {
        match exponent.beside(self).number() {
            Some(0.5) => self.unary(Unary::Sqrt),
            Some(-0.5) => 1.0 / self.unary(Unary::Sqrt),
            Some(1.0) => self,
            Some(2.0) => self * self,
            Some(3.0) => self * self * self,
            _ => self.binary(Binary::Pow, exponent),
        }
    }

    /// What output `index` of this formula held before.
    pub(crate) fn previous(self, index: u8) -> Self {
        self.tape.push(Step::Previous(index))
    }

    fn number(self) -> Option<f32> {
        match self.tape.0.borrow()[usize::from(self.step)] {
            Step::Constant(number) => Some(number),
            _ => None,
        }
    }
}

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl<'t, T: Operand<'t>> $name<T> for Expr<'t> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$name, other)
            }
        }

        impl<'t> $name<Expr<'t>> for f32 {
            type Output = Expr<'t>;

            fn $method(self, other: Expr<'t>) -> Expr<'t> {
                self.beside(other).binary(Binary::$name, other)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);
