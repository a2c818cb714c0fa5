//! Every release must open what earlier ones sealed, so these files are never replaced.

use std::fs;
use std::path::Path;

use super::formats::{DARKNET, write_words};
use super::{KEYED, workspace};
use crate::workspace::{Workspace, tensors};

fn fetch(workspace: &Workspace, stored: &str, name: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/stored");
    fs::copy(folder.join(stored), workspace.path(name)).unwrap();
}

/// The checksums are those of what `convert` and `train` wrote of the plain models.
#[test]
fn sealed_models_of_format_1_open() {
    let workspace = workspace();
    workspace.sequences("ids.npz", 2, 4);
    for (name, data, weights, checksum) in [
        ("darknet-1.sealed", "data.npz", "model.weights", 0x529e_19b1),
        ("onnx-1.sealed", "data.npz", "weights.safetensors", 0xe661_530f),
        ("language-1.sealed", "ids.npz", "model.safetensors", 0x8401_9381),
    ] {
        fetch(&workspace, name, name);
        let out = name.replace(".sealed", "");
        workspace.unsealed(name, &out);
        assert_eq!(
            crc32fast::hash(&workspace.read(&format!("{out}/{weights}"))),
            checksum,
            "{name}"
        );
        let plain = if data == "ids.npz" { out } else { out + "/model.onnx" };
        let [sealed, plain] = [format!("{name} {KEYED}"), plain]
            .map(|model| workspace.json(&format!("run {model} --input {data}"))["results"].clone());
        assert_eq!(sealed, plain, "{name}");
    }
}

/// The first file gives a convolution of one channel less scratch than it now needs.
#[test]
fn sealed_programs_need_the_key_only_if_their_kernels_have_changed() {
    let workspace = workspace();
    fetch(&workspace, "earlier-kernels.sealed", "old.sealed");
    let plan = "plan old.sealed --inference";
    workspace.fails(&format!("{plan} --enclave process"), 2, &["version of tightfit", "--key"]);
    workspace.text(&format!("{plan} {KEYED}"));
    fetch(&workspace, "onnx-1.sealed", "old.sealed");
    workspace.text(&format!("{plan} --enclave process"));
}

#[test]
fn a_checkpoint_of_format_2_opens() {
    let workspace = workspace();
    write_words(&workspace, "net.cfg", DARKNET);
    fs::create_dir(workspace.path("out")).unwrap();
    fetch(&workspace, "checkpoint-2", "out/checkpoint");
    let ramp = Vec::from_iter((0..4 * 784).map(|at| (at % 251) as f32 / 256.0));
    workspace
        .arrays("ramp.npz", &[("x", &[4, 1, 28, 28], &ramp), ("y", &[4], &[0.0, 1.0, 2.0, 0.0])]);
    let job = "train net.cfg --data ramp.npz --steps 3";
    workspace.text(&format!("{job} --protect last:1 {KEYED} --out out --resume"));
    workspace.text(&format!("{job} --out whole"));
    assert_eq!(workspace.metric("out", "step", "step"), [3.0]);

    // The file may come from another kind of processor, which rounds differently.
    let resumed = tensors(&workspace.unsealed("out", "unsealed"));
    for (name, values) in tensors(&workspace.read("whole/weights.safetensors")) {
        assert!(values.iter().zip(&resumed[&name]).all(|(a, b)| (a - b).abs() < 1e-5), "{name}");
    }
}
