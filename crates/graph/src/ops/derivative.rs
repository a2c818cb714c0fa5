//! Reverse-mode differentiation of one expression.

use std::f32::consts::FRAC_2_SQRT_PI;

use tightfit_kernels::{Binary, Step, Unary};

use crate::Expr;

/// The gradient of each step, given the `values` of all and the gradient of `result`.
pub(super) fn differentiate<'t>(
    steps: &[Step],
    values: &[Expr<'t>],
    result: usize,
    seed: Expr<'t>,
) -> Vec<Option<Expr<'t>>> {
    let mut gradients = vec![None; steps.len()];
    gradients[result] = Some(seed);
    for (index, &step) in steps.iter().enumerate().rev() {
        let Some(dy) = gradients[index] else { continue };
        let (y, value) = (values[index], |step: u8| values[usize::from(step)]);
        let mut add = |step: u8, term: Expr<'t>| {
            let sum = &mut gradients[usize::from(step)];
            *sum = Some(sum.map_or(term, |earlier| earlier + term));
        };
        match step {
            Step::Unary(op, x) => unary(op, value(x), y, dy).into_iter().for_each(|dx| add(x, dx)),
            Step::Binary(op, a, b) => {
                if let Some([da, db]) = binary(op, value(a), value(b), y, dy) {
                    add(a, da);
                    add(b, db);
                }
            }
            Step::Clamp(x, low, high) => {
                let dx = if low.is_finite() { y.greater(low).select(dy, 0.0) } else { dy };
                add(x, if high.is_finite() { y.less(high).select(dx, 0.0) } else { dx });
            }
            Step::Select(condition, then, otherwise) => {
                add(then, value(condition).select(dy, 0.0));
                add(otherwise, value(condition).select(0.0, dy));
            }
            _ => {}
        }
    }
    gradients
}

fn unary<'t>(op: Unary, x: Expr<'t>, y: Expr<'t>, dy: Expr<'t>) -> Option<Expr<'t>> {
    Some(match op {
        Unary::Neg => -dy,
        Unary::Abs => dy * x.unary(Unary::Sign),
        Unary::Sqrt => dy * 0.5 / y,
        Unary::Exp => dy * y,
        Unary::Expm1 => dy * (y + 1.0),
        Unary::Log => dy / x,
        Unary::Log1p => dy / (x + 1.0),
        Unary::Tanh => dy * (1.0 - y * y),
        Unary::Sigmoid => dy * y * (1.0 - y),
        Unary::Erf => dy * (-(x * x)).unary(Unary::Exp) * FRAC_2_SQRT_PI,
        Unary::Sin => dy * x.unary(Unary::Cos),
        Unary::Cos => -dy * x.unary(Unary::Sin),
        Unary::Sign | Unary::Floor | Unary::Round => return None,
    })
}

fn binary<'t>(
    op: Binary,
    a: Expr<'t>,
    b: Expr<'t>,
    y: Expr<'t>,
    dy: Expr<'t>,
) -> Option<[Expr<'t>; 2]> {
    // As in PyTorch, a tie gives each side half.
    let winner = |won: Expr<'t>| a.equal(b).select(dy * 0.5, won.select(dy, 0.0));
    Some(match op {
        Binary::Add => [dy, dy],
        Binary::Sub => [dy, -dy],
        Binary::Mul => [dy * b, dy * a],
        Binary::Div => [dy / b, -dy * y / b],
        Binary::Pow => {
            [dy * b * a.pow(b - 1.0), a.equal(0.0).select(0.0, dy * y * a.unary(Unary::Log))]
        }
        Binary::Max => [winner(a.greater(b)), winner(b.greater(a))],
        Binary::Min => [winner(a.less(b)), winner(b.less(a))],
        Binary::Less | Binary::LessOrEqual | Binary::Equal => return None,
    })
}
