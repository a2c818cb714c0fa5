//! Masks of one bit an element.

use fastrand::Rng;
use tightfit_kernels::{Gate, Mask, MaskPass};

use crate::harness::{Batch, Operand, levels};

pub fn random_gate(rng: &mut Rng) -> Gate {
    Gate { above: rng.bool().then_some(-1.0), below: rng.bool().then_some(2.0) }
}

pub fn passes(gate: Gate, y: f32) -> bool {
    gate.above.is_none_or(|low| y > low) && gate.below.is_none_or(|high| y < high)
}

#[test]
fn masks_keep_the_gradients_that_pass() {
    let rng = &mut Rng::with_seed(1);
    for len in (1..70).chain([4096, 4133, 140_001]) {
        let (rows, gate, words) = (rng.usize(1..5), random_gate(rng), Mask::packed_len(len));
        let values = (0..rows * len).map(|_| match rng.u8(..20) {
            0 => f32::NAN,
            1 => f32::INFINITY,
            _ => f32::from(rng.i8(-2..4)),
        });
        let y = Operand { values: values.collect(), row: len };
        let dy = Operand::random(rows * len, len, rng);
        let word = |y: &[f32]| y.iter().rfold(0, |bits, &y| bits << 1 | u32::from(passes(gate, y)));
        let mask = y.values.chunks(len).flat_map(|row| row.chunks(32).map(word));
        let mask = Operand { values: mask.map(f32::from_bits).collect(), row: words };
        let gated = |(&y, &dy): (&f32, &f32)| if passes(gate, y) { dy } else { 0.0 };
        let dx = Operand { values: y.values.iter().zip(&dy.values).map(gated).collect(), row: len };

        let cases =
            [(MaskPass::Make(gate), vec![y], mask.clone()), (MaskPass::Apply, vec![mask, dy], dx)];
        for (pass, inputs, Operand { values, row }) in cases {
            let op = Mask { len, pass };
            let (batch, expected) = (Batch::new(&op, rows, inputs, &[(rows * row, row)]), [values]);
            for level in levels() {
                batch.check_bits(level, &expected, &format!("{op:?}"), rng);
            }
            // Many masks look like NaN, all of which the harness takes for equal.
            let bits = |floats: &[f32]| floats.iter().map(|x| x.to_bits()).collect::<Vec<_>>();
            assert!(bits(&batch.run_once()[0]) == bits(&expected[0]), "{op:?}");
        }
    }
}
