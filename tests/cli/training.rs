//! What the flags of training do.

use crate::workspace::{Workspace, tensors};

#[test]
fn a_trained_model_scores_as_validation_did() {
    let workspace = Workspace::new();
    workspace.train("out", "--val data.npz --batch 5 --epochs 8 --optimizer adam");
    let losses = workspace.metric("out", "step", "loss");
    assert_eq!(losses.len(), 8 * 3);
    assert!(losses[21] < losses[0] / 4.0, "{losses:?}");
    let expected = *workspace.metric("out", "epoch", "val_loss").last().unwrap();
    for model in ["out/model.onnx", "model.onnx --weights out/weights.safetensors"] {
        assert_eq!(
            workspace.json(&format!("eval {model} --data data.npz --batch 5"))["loss"],
            expected
        );
    }
}

#[test]
fn the_seed_alone_decides_the_order() {
    let workspace = Workspace::new();
    let weights = |flags: &str| workspace.train("out", &format!("--overwrite --batch 4 {flags}"));
    assert!(
        weights("--seed 1") == weights("--seed 1") && weights("--seed 1") != weights("--seed 2")
    );
    assert!(weights("--seed 1 --no-shuffle") == weights("--seed 2 --no-shuffle"));
}

#[test]
fn frozen_weights_stay_and_cost_nothing() {
    let workspace = Workspace::new();
    let before = tensors(&workspace.train("before", "--lr 0"));
    let after = tensors(&workspace.train("after", "--freeze * --unfreeze 9 --weight-decay 0.1"));
    let moved: Vec<_> = after.keys().filter(|name| after[*name] != before[*name]).collect();
    assert_eq!(moved, ["9.bias", "9.weight"]);

    let saved = |flags: &str| -> u64 {
        let plan = workspace.json(&format!("plan model.onnx {flags}"));
        plan["layers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|layer| layer["saved_bytes"].as_u64().unwrap())
            .sum()
    };
    assert!(saved("--freeze 0,2,3,4,6") < saved("") / 100);
}

#[test]
fn accumulated_batches_weigh_as_one() {
    let workspace = Workspace::new();
    workspace.samples("data.npz", 12, |_, y| y[..4].fill(-100.0));
    let flags = "--no-shuffle --batch-norm eval --epochs 2 --lr 0.1 --momentum 0.9";
    let whole = tensors(&workspace.train("whole", &format!("{flags} --batch 12")));
    let parts = tensors(&workspace.train("parts", &format!("{flags} --batch 5 --accumulate 4")));
    assert_eq!(workspace.metric("parts", "step", "step"), [1.0, 2.0]);
    assert_eq!(whole["0.1.running_var"], parts["0.1.running_var"]);
    for (name, values) in &whole {
        assert!(values.iter().zip(&parts[name]).all(|(a, b)| (a - b).abs() < 1e-5), "{name}");
    }
}

#[test]
fn patience_stops_the_run_and_the_best_epoch_is_kept() {
    let workspace = Workspace::new();
    // Learning the training labels only makes these worse.
    workspace.samples("wrong.npz", 6, |_, y| y.fill(7.0));
    let line = "train model.onnx --data data.npz --val wrong.npz --out out --epochs 40 --lr 0.01 --patience 2 --keep-best";
    let trained = workspace.json(line);
    let losses = workspace.metric("out", "epoch", "val_loss");
    let best = losses.iter().copied().fold(f64::INFINITY, f64::min);
    assert_eq!(trained["ending"], "stopped-early");
    assert_eq!(losses[losses.len() - 3], best);
    assert_eq!(workspace.json("eval out/model.onnx --data wrong.npz")["loss"], best);

    assert_eq!(workspace.json(&format!("{line} --resume"))["steps"], trained["steps"]);
    assert_eq!(workspace.json("eval out/model.onnx --data wrong.npz")["loss"], best);
    workspace.fails(
        &format!("{} --resume", line.replace("wrong", "data")),
        2,
        &["validation data is not"],
    );
    std::fs::remove_file(workspace.path("out/model.onnx")).unwrap();
    workspace.fails(&format!("{line} --resume"), 2, &["is gone"]);
}

#[test]
fn run_prints_what_it_would_save() {
    let workspace = Workspace::new();
    let printed = workspace.json("run model.onnx --input data.npz --batch 5");
    workspace.text("run model.onnx --input data.npz --output out.npy --memory min");
    let values = printed["results"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|item| item["values"].as_array().unwrap());
    let bytes: Vec<u8> =
        values.flat_map(|value| (value.as_f64().unwrap() as f32).to_le_bytes()).collect();
    assert_eq!(bytes.len(), 12 * 10 * 4);
    // Nothing says that this model's outputs are classes.
    assert!(!workspace.text("run model.onnx --input data.npz").contains('%'));
    assert!(workspace.read("out.npy").ends_with(&bytes));
}
