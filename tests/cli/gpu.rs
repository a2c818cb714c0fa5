//! Jobs on a GPU: budgets, spilling and profiles. `faults` has the ways in which one fails.

#![cfg(feature = "gpu")]

#[cfg(target_os = "linux")]
mod faults;

use serde_json::Value;

use crate::workspace::{Workspace, tensors};

const JOB: &str = "--device gpu --batch 5 --momentum 0.9";
/// Its weights and their momentum take about 40 MiB.
const RESNET: &str = "zoo:resnet10t --input-shape 1,28,28 --classes 3 --data data.npz --steps 2";
/// One dense layer, for tests that many shaders would only slow: each process compiles them anew.
const DENSE: &str = "[net]\nwidth=28\nheight=28\nchannels=1\n[connected]\noutput=3\n[softmax]\n";
/// Has transfers go through pinned memory, as they do to a card.
const STAGED: &str = "--set shared_memory=false";

/// It also holds `dense.cfg`. None, with a note, on a machine with no Vulkan driver.
pub fn workspace_with_gpu() -> Option<Workspace> {
    let workspace = Workspace::new();
    std::fs::write(workspace.path("dense.cfg"), DENSE).unwrap();
    let output = workspace.command("plan model.onnx --device gpu").output().unwrap();
    if String::from_utf8_lossy(&output.stderr).contains("no GPU was found") {
        return skipped("there is no Vulkan adapter");
    }
    Some(workspace)
}

fn skipped(reason: &str) -> Option<Workspace> {
    assert!(std::env::var_os("TIGHTFIT_TEST_GPU").is_none_or(|set| set != "1"), "{reason}");
    eprintln!("skipped: {reason}");
    None
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The bytes and the chunks of one of a GPU's pools.
fn pool(plan: &Value, name: &str) -> [u64; 2] {
    let mut pools = plan["venues"][0]["pools"].as_array().unwrap().iter();
    let pool = pools.find(|pool| pool["name"] == name).unwrap();
    ["bytes", "chunks"].map(|key| number(&pool[key]))
}

#[test]
fn a_network_trains_to_the_same_bits_in_a_quarter_of_its_device_memory() {
    let Some(workspace) = workspace_with_gpu() else { return };
    let train = |flags: &str| {
        let summary =
            workspace.json(&format!("train {RESNET} {JOB} --out out --overwrite {flags}"));
        (workspace.read("out/weights.safetensors"), number(&summary["venues"][0]["device_bytes"]))
    };
    let (expected, unlimited) = train("");
    let budget = unlimited / 4;
    // What leaves the device goes to host memory, to that and then the disk, and to the disk.
    let ways = [
        (STAGED.into(), [true, false]),
        (format!("{STAGED} --set spill_memory=9MiB"), [true, true]),
        ("--set spill_memory=0".into(), [false, true]),
    ];
    for (way, spills) in ways {
        let flags = format!("--device-memory {budget} {way}");
        let plan = workspace.json(&format!("plan {RESNET} {JOB} {flags}"));
        let on_disk = number(&plan["venues"][0]["swap_bytes"]);
        assert_eq!([pool(&plan, "spill")[0] > 0, on_disk > 0], spills, "{way}");
        assert_eq!(number(&plan["written_bytes"]) > 0, on_disk > 0, "{way}");
        let (weights, reported) = train(&flags);
        let planned = number(&plan["venues"][0]["peak_bytes"]);
        assert!(reported <= planned && planned <= budget, "{way}: {reported} of {planned}");
        assert!(weights == expected, "{way}");
    }
}

#[test]
fn training_agrees_with_the_cpu_and_the_driver_is_shown_apart() {
    let Some(workspace) = workspace_with_gpu() else { return };
    let on_cpu = tensors(&workspace.train("cpu", &JOB.replace("gpu", "cpu")));
    let summary = workspace.json(&format!("train model.onnx --data data.npz --out gpu {JOB}"));
    assert!(number(&summary["venues"][0]["driver_bytes"]) > 1 << 20);
    let weights = workspace.read("gpu/weights.safetensors");
    for (name, found) in tensors(&weights) {
        let apart = found.iter().zip(&on_cpu[&name]).map(|(x, y)| (x - y).abs());
        assert!(apart.fold(0.0, f32::max) < 1e-4, "{name}");
    }
    let least = format!("{JOB} {STAGED} --memory min --device-memory min");
    assert!(workspace.train("least", &least) == weights);
}

#[test]
fn too_little_device_memory_is_refused_with_the_layer_and_the_minimum() {
    let Some(workspace) = workspace_with_gpu() else { return };
    let plan = format!("plan {RESNET} {JOB}");
    let minimum = number(&workspace.json(&plan)["venues"][0]["minimum_bytes"]);
    let words = ["--device-memory", "layer '", &format!("({minimum} bytes)")];
    workspace.fails(&format!("{plan} --device-memory {}", minimum - 1), 3, &words);
    workspace.json(&format!("{plan} --device-memory {minimum}"));

    // With no disk, what spills must have room in the host's budget.
    let no_disk = format!("{plan} --device-memory 12MiB --no-swap");
    assert_eq!(workspace.json(&no_disk)["written_bytes"], 0);
    workspace.fails(&format!("{no_disk} --memory 24MiB"), 3, &["the part in 'gpu 0'"]);
    workspace.fails(&format!("{no_disk} --set spill_memory=1MiB"), 2, &["spill_memory"]);
}

#[test]
fn pools_are_taken_as_they_are_set() {
    let Some(workspace) = workspace_with_gpu() else { return };
    let sizes = "device_initial=9MiB device_chunk=2MiB pinned_memory=1MiB pinned_chunk=256KiB";
    let flags = format!("{JOB} {STAGED} --set {}", sizes.replace(' ', " --set "));
    let plan = workspace.json(&format!("plan model.onnx {flags}"));
    assert!(pool(&plan, "device")[0] >= 9 << 20 && pool(&plan, "device")[1] == 5);
    assert_eq!(pool(&plan, "pinned"), [1 << 20, 4]);
    assert!(workspace.train("set", &flags) == workspace.train("usual", JOB));

    let shared = workspace.json(&format!("plan model.onnx {JOB} --set shared_memory=true"));
    assert_eq!(pool(&shared, "pinned"), [0, 0]);
}

#[test]
fn a_missing_adapter_is_named_and_a_cpu_job_loads_no_driver() {
    let Some(workspace) = workspace_with_gpu() else { return };
    for device in ["gpu:99", "gpu:no-such-card"] {
        workspace.fails(&format!("plan model.onnx --device {device}"), 2, &[device, "gpu:0 is"]);
    }
    // The Vulkan loader then tells of all that it does.
    let is_loaded = |flags: &str| {
        let line = format!("eval dense.cfg --data data.npz {flags}");
        let output = workspace.command(&line).env("VK_LOADER_DEBUG", "all").output().unwrap();
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stderr).contains("Vulkan Loader")
    };
    assert!(is_loaded("--device gpu") && !is_loaded(""));
}
