//! Activation functions, written so that their gradients are PyTorch's, at the kinks too.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tightfit_kernels::{Binary, Unary};

use crate::Expr;
use crate::expr::Operand;

impl<'t> Expr<'t> {
    /// `max(x, 0)`.
    pub fn relu(self) -> Self {
        self.clamp(0.0, f32::INFINITY)
    }

    /// `x`, times `slope` where it is not positive.
    pub fn leaky_relu(self, slope: impl Operand<'t>) -> Self {
        self.greater(0.0).select(self, self * slope)
    }

    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    pub fn elu(self, alpha: f32) -> Self {
        let positive = self.greater(0.0);
        // An overflow in the branch not taken would make the gradient NaN.
        let negative = positive.select(0.0, self);
        positive.select(self, negative.unary(Unary::Expm1) * alpha)
    }

    /// `alpha * x + beta`, limited to `[0, 1]`.
    pub fn hard_sigmoid(self, alpha: f32, beta: f32) -> Self {
        (self * alpha + beta).clamp(0.0, 1.0)
    }

    /// `x * relu6(x + 3) / 6`.
    pub fn hard_swish(self) -> Self {
        self * self.hard_sigmoid(1.0 / 6.0, 0.5)
    }

    /// `ln(1 + exp(x))`, without overflow.
    pub fn softplus(self) -> Self {
        let tail = (-self.unary(Unary::Abs)).unary(Unary::Exp).unary(Unary::Log1p);
        self.binary(Binary::Max, 0.0) + tail
    }

    /// `x` times the normal distribution function.
    pub fn gelu(self) -> Self {
        self * 0.5 * ((self * FRAC_1_SQRT_2).unary(Unary::Erf) + 1.0)
    }

    /// The usual approximation of [`Self::gelu`].
    pub fn gelu_tanh(self) -> Self {
        let inner = (self + self.pow(3.0) * 0.044_715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        self * 0.5 * (inner.unary(Unary::Tanh) + 1.0)
    }
}
