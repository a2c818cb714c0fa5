//! A GPU that is missing, is lost or runs out of memory.

use std::fs;
use std::process::{Command, Output};

use super::{JOB, STAGED, skipped, workspace_with_gpu};
use crate::workspace::Workspace;

// Vulkan's results.
const OUT_OF_DEVICE_MEMORY: &str = "-2";
const DEVICE_LOST: &str = "-4";
const MANIFEST: &str = r#"{"file_format_version": "1.0.0",
    "ICD": {"library_path": "./libfaulty_driver.so", "api_version": "1.1.0"}}"#;

/// A workspace with a driver that can be made to fail.
struct Faulty(Workspace);

impl Faulty {
    fn new() -> Option<Self> {
        let workspace = workspace_with_gpu()?;
        if !workspace
            .command("plan model.onnx --device gpu:llvmpipe")
            .output()
            .ok()?
            .status
            .success()
        {
            return skipped("there is no lavapipe").map(Self);
        }
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/gpu/faulty_driver.rs");
        let mut rustc = Command::new("rustc");
        rustc.args([source, "--edition=2024", "--crate-type=cdylib", "--out-dir"]);
        assert!(rustc.arg(workspace.path(".")).status().unwrap().success());
        fs::write(workspace.path("driver.json"), MANIFEST).unwrap();
        Some(Self(workspace))
    }

    /// Trains or resumes in `out`. Once the file `after` exists, `call` returns `result`.
    fn train(&self, out: &str, flags: &str, [call, result, after]: [&str; 3]) -> Output {
        let mut command = self.command(out, flags, "driver.json");
        command.env("FAULT_CALL", call).env("FAULT_RESULT", result).env("FAULT_AFTER", after);
        command.output().unwrap()
    }

    fn command(&self, out: &str, flags: &str, driver: &str) -> Command {
        let job = "train dense.cfg --data data.npz --epochs 2 --resume";
        let mut command = self.0.command(&format!("{job} {JOB} --out {out} {flags}"));
        // Older loaders know only the second.
        command
            .envs(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, self.0.path(driver))));
        command
    }
}

fn expect_failure(output: &Output, code: i32, words: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
    assert!(!message.contains("panicked"), "{message}");
}

#[test]
fn every_failure_is_an_error_that_keeps_the_checkpoint() {
    let Some(faulty) = Faulty::new() else { return };
    let never = ["none", "0", "never"];
    assert!(faulty.train("whole", "", never).status.success());
    let expected = faulty.0.read("whole/weights.safetensors");

    let faults = [
        ("vkQueueSubmit", DEVICE_LOST, "", "was lost"),
        ("vkWaitSemaphores", DEVICE_LOST, STAGED, "was lost"),
        ("vkQueueSubmit", OUT_OF_DEVICE_MEMORY, STAGED, "--device-memory"),
    ];
    for (index, (call, result, flags, words)) in faults.into_iter().enumerate() {
        let (out, checkpoint) = (&format!("out{index}"), &format!("out{index}/checkpoint"));
        let output = faulty.train(out, flags, [call, result, checkpoint]);
        expect_failure(&output, 1, &["the GPU 'llvmpipe", words, "--resume"]);
        let saved = faulty.0.read(checkpoint);

        let output =
            faulty.train(out, flags, ["vkAllocateMemory", OUT_OF_DEVICE_MEMORY, checkpoint]);
        expect_failure(&output, 1, &["has run out of memory"]);
        let output = faulty.command(out, flags, "none.json").output().unwrap();
        expect_failure(&output, 2, &["no GPU was found", "--device cpu"]);
        assert!(faulty.0.read(checkpoint) == saved);

        assert!(faulty.train(out, flags, never).status.success());
        assert!(faulty.0.read(&format!("{out}/weights.safetensors")) == expected);
    }
}

#[test]
fn no_memory_is_taken_once_training_has_begun() {
    let Some(faulty) = Faulty::new() else { return };
    let flags = format!("{STAGED} --checkpoint-every 1");
    for call in ["vkAllocateMemory", "vkCreateBuffer"] {
        let after = format!("{call}/checkpoint");
        let output = faulty.train(call, &flags, [call, OUT_OF_DEVICE_MEMORY, &after]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_driver_that_pads_buffers_stays_within_the_plan() {
    let Some(faulty) = Faulty::new() else { return };
    for chunk in ["2MiB", "4MiB", "auto"] {
        let flags = format!("--set device_initial=9MiB --set device_chunk={chunk}");
        let output = faulty.train(chunk, &flags, ["vkGetBufferMemoryRequirements", "0", "never"]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
