//! Speeds are measured once, or given.

use std::fs;

use serde_json::{Value, json};

use crate::workspace::Workspace;

const NOTEBOOK: &str = "cache/tightfit/speeds.jsonl";

/// What a command prints when only its own flags give speeds.
fn measuring(workspace: &Workspace, line: &str) -> Value {
    let output = workspace.bare_command(line).arg("--json").output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn bases(workspace: &Workspace, flags: &str) -> Value {
    let plan = measuring(workspace, &format!("plan model.onnx {flags}"));
    json!([plan["speeds"]["compute"], plan["speeds"]["disk"]])
}

#[test]
fn speeds_are_measured_within_the_smallest_budget_and_remembered() {
    let workspace = Workspace::new();
    let trained = measuring(&workspace, "train model.onnx --data data.npz --memory min");
    assert!(trained["peak_rss_bytes"].as_u64() <= trained["peak_bytes"].as_u64(), "{trained}");

    let noted = String::from_utf8(workspace.read(NOTEBOOK)).unwrap();
    let forge = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        format!("{}\n", json!([entry[0], vec![7; entry[1].as_array().unwrap().len()]]))
    };
    let forged: String = noted.trim().lines().map(forge).collect();
    fs::write(workspace.path(NOTEBOOK), &forged).unwrap();
    for flags in ["", "--no-swap"] {
        let speeds = &measuring(&workspace, &format!("plan model.onnx {flags}"))["speeds"];
        assert_eq!([&speeds["gflops"], &speeds["write_bytes_per_second"]], [7.0; 2]);
        assert_eq!([&speeds["compute"], &speeds["disk"]], ["measured"; 2]);
    }
    assert_eq!(workspace.read(NOTEBOOK), forged.as_bytes());
}

#[test]
fn only_what_is_needed_is_measured() {
    let workspace = Workspace::new();
    assert_eq!(
        bases(&workspace, "--compute-speed 5 --disk-speed 9MB/s"),
        json!(["given", "given"])
    );
    assert_eq!(bases(&workspace, "--compute-speed 5 --no-swap"), json!(["given", "assumed"]));
    assert!(!workspace.path("cache").exists());
    for sparing in ["--no-swap", "--write-limit 1MiB/step", "--steps 1 --write-limit 100MiB"] {
        assert_eq!(bases(&workspace, sparing), json!(["measured", "assumed"]), "{sparing}");
    }
    assert_eq!(bases(&workspace, "--disk-speed 9MB/s"), json!(["measured", "given"]));
    assert_eq!(bases(&workspace, "--steps 1 --write-limit 1GiB"), json!(["measured", "measured"]));
}

#[test]
fn a_cache_folder_that_cannot_be_made_is_no_error() {
    let workspace = Workspace::new();
    fs::write(workspace.path("cache"), "a file").unwrap();
    assert_eq!(bases(&workspace, ""), json!(["measured", "measured"]));
}

#[test]
fn a_slower_device_is_predicted_to_take_longer() {
    let workspace = Workspace::new();
    let job = "plan model.onnx --threads 1 --memory min";
    let seconds = |flags| workspace.json(&format!("{job} {flags}"))["seconds"].as_f64().unwrap();
    let usual = seconds("");
    for flags in ["--compute-speed 0.1", "--disk-speed 400MB/s,1MB/s", "--accumulate 8"] {
        assert!(seconds(flags) > 2.0 * usual, "{flags}");
    }
    let text = workspace.text(&format!("{job} --disk-speed 90MB/s,10MB/s --compute-speed 2.5"));
    for words in ["2.5 GFLOPS a thread (given)", "reads 90 MB/s and writes 10 MB/s (given)"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn nonsense_is_refused() {
    let workspace = Workspace::new();
    for speed in ["fast", "0", "40", "-1MB/s", "1MB/s,", "1MB/s,2MB/s,3MB/s", "1MB/h"] {
        let line = format!("plan model.onnx --disk-speed={speed}");
        workspace.fails(&line, 2, &["--disk-speed", "40MB/s"]);
    }
    for speed in ["fast", "0", "-1", "nan", "inf", "40e9"] {
        let line = format!("run model.onnx --input data.npz --compute-speed={speed}");
        workspace.fails(&line, 2, &["--compute-speed", "GFLOPS"]);
    }
}
