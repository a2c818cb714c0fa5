//! Tensors that are larger than the whole budget.

use std::fs;

use crate::onnx::Chain;
use crate::workspace::Workspace;

/// The size of the tensors in question.
const LARGE: u64 = 32 << 20;
const BUDGET: u64 = LARGE - (4 << 20);

/// Trains and runs `model` on noise: in its minimum, in `BUDGET` and with room to spare.
fn gives_the_same_in_less(model: Chain, [x, y]: [&[usize]; 2], classes: u8, training: &str) {
    let (workspace, mut rng) = (Workspace::new(), fastrand::Rng::with_seed(0));
    fs::write(workspace.path("model.onnx"), model.finish()).unwrap();
    let inputs: Vec<f32> = (0..x.iter().product()).map(|_| rng.f32() - 0.5).collect();
    let labels: Vec<f32> = (0..y.iter().product()).map(|_| rng.u8(..classes).into()).collect();
    workspace.arrays("data.npz", &[("x", x, &inputs), ("y", y, &labels)]);

    let train = format!("train model.onnx --data data.npz --out out --overwrite {training}");
    let run = "run model.onnx --input data.npz --output output.npz";
    for (job, file) in [(train.as_str(), "out/weights.safetensors"), (run, "output.npz")] {
        let outcome = |memory: &str| {
            let summary = workspace.json(&format!("{job} --threads 2 --memory {memory}"));
            (workspace.read(file), summary["peak_rss_bytes"].as_u64())
        };
        let (expected, _) = outcome("1GiB");
        for memory in ["min", &BUDGET.to_string()] {
            let (found, peak) = outcome(memory);
            assert!(found == expected, "{job} in {memory}");
            assert!(peak.is_none_or(|peak| peak <= BUDGET), "{job} in {memory} took {peak:?}");
        }
    }
}

#[test]
fn feature_maps_and_an_output_of_one_sample() {
    const SIDE: usize = 512;
    let channels = LARGE as usize / (4 * SIDE * SIDE);
    let model = Chain::new(&[1, 1, SIDE, SIDE]).conv("wide", [channels, 1, 3, 3]).relu();
    let model = model.conv("narrow", [4, channels, 3, 3]).relu().conv("y", [channels, 4, 1, 1]);
    let shapes: [&[usize]; 2] = [&[2, 1, SIDE, SIDE], &[2, SIDE, SIDE]];
    gives_the_same_in_less(model, shapes, channels as u8, "--lr 0.1");
}

#[test]
fn a_weight_with_its_gradient_and_momentum() {
    const INPUTS: usize = 2048;
    let hidden = LARGE as usize / (4 * INPUTS);
    let model = Chain::new(&[1, 16]).dense("first", [16, INPUTS]).relu();
    let model = model.dense("large", [INPUTS, hidden]).relu().dense("y", [hidden, 5]);
    gives_the_same_in_less(model, [&[5, 16], &[5]], 5, "--batch 3 --lr 0.1 --momentum 0.9");
}
