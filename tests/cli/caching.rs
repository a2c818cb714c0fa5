//! The features of frozen layers are computed once where that pays, and change no result.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use tightfit::{
    Data, Ending, ErrorKind, Event, Mode, Model, Planning, Resources, Training, Unit, Watcher,
};

use crate::resuming::start;
use crate::workspace::{PIXELS, Workspace};

const DEVICE: &str = "--threads 2 --disk-speed 2GB/s --compute-speed 10";
/// The last block and the head train. A sample's features are 32x14x14 floats.
const FROZEN: &str = "--freeze 0,2,3,4 --batch-norm eval --optimizer adam";
const SAMPLE_BYTES: u64 = 4 * 32 * 14 * 14;

fn plan(workspace: &Workspace, flags: &str) -> Value {
    workspace.json(&format!("plan model.onnx --data data.npz {flags}"))
}

/// Room for the job, but not for the features of a hundred samples.
fn tight(workspace: &Workspace, job: &str) -> u64 {
    plan(workspace, job)["minimum_bytes"].as_u64().unwrap() + (2 << 20)
}

#[test]
fn the_cache_never_changes_the_weights() {
    let workspace = Workspace::new();
    workspace.samples("data.npz", 103, |_, _| {});
    workspace.samples("val.npz", 9, |x, _| x.reverse());
    let job = format!("{DEVICE} {FROZEN} --val val.npz --batch 8 --accumulate 2 --epochs 3");
    let expected = workspace.train("plain", &format!("{job} --no-feature-cache"));
    for (memory, in_memory) in [(1 << 30, true), (tight(&workspace, &job), false)] {
        let flags = format!("{job} --memory {memory} --out cached --overwrite");
        let trained = workspace.json(&format!("train model.onnx --data data.npz {flags}"));
        let cache = &trained["feature_cache"];
        assert_eq!(cache["in_memory"], in_memory);
        assert!(cache["bytes"].as_u64().unwrap() >= (103 + 9) * SAMPLE_BYTES);
        assert_eq!(&plan(&workspace, &flags)["feature_cache"], cache);
        assert!(workspace.read("cached/weights.safetensors") == expected);
        let losses = |out| workspace.metric(out, "epoch", "val_loss");
        assert_eq!(losses("cached"), losses("plain"));
        if cfg!(target_os = "linux") {
            let peaks = ["peak_rss_bytes", "peak_bytes", "budget_bytes"];
            assert!(peaks.map(|key| trained[key].as_u64().unwrap()).is_sorted(), "{trained}");
        }
    }
}

#[test]
fn a_killed_run_resumes_with_or_without_it() {
    let workspace = Workspace::new();
    let job = format!("{DEVICE} {FROZEN} --batch 5 --epochs 100 --checkpoint-every 4");
    let expected = workspace.train("whole", &format!("{job} --no-feature-cache"));
    for flags in ["", "--no-feature-cache"] {
        let mut child = start(&workspace, &format!("{job} {flags}"));
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success());
    }
    let resume = format!("train model.onnx --data data.npz --out out --resume {job}");
    assert!(workspace.json(&resume)["feature_cache"].is_object());
    assert!(workspace.read("out/weights.safetensors") == expected);
    // One more pass is no reason for a cache.
    assert!(workspace.json(&resume.replace("100", "101"))["feature_cache"].is_null());
}

#[test]
fn it_is_used_only_where_it_pays() {
    let workspace = Workspace::new();
    workspace.samples("data.npz", 200, |_, _| {});
    let job = format!("{DEVICE} {FROZEN} --batch 8 --epochs 3");
    let on_disk = format!("{job} --memory {}", tight(&workspace, &job));
    let writes = &plan(&workspace, &on_disk)["writes"];
    let features = writes["feature_bytes"].as_u64().unwrap();
    assert!(features >= 200 * SAMPLE_BYTES);
    let total: u64 = writes.as_object().unwrap().values().filter_map(Value::as_u64).sum();

    for flags in [
        format!("{job} --steps 25"),
        job.replace("--batch-norm eval", ""),
        job.replace("--freeze 0,", "--freeze "),
        format!("{on_disk} --no-swap"),
        format!("{on_disk} --write-limit {}", total - features / 2),
        on_disk.replace("2GB/s", "1MB/s"),
    ] {
        assert!(plan(&workspace, &flags)["feature_cache"].is_null(), "{flags}");
    }
    let minimum = |flags: &str| plan(&workspace, flags)["minimum_bytes"].clone();
    assert_eq!(minimum(&job), minimum(&format!("{job} --no-feature-cache")));
    let curve = &plan(&workspace, &format!("{job} --curve"))["curve"];
    assert!(curve[0]["budget_bytes"].as_u64() >= minimum(&job).as_u64());
    let unknown = workspace.json(&format!("plan model.onnx {job}"))["feature_cache"].clone();
    assert!(unknown["sample_bytes"] == SAMPLE_BYTES && unknown["bytes"].is_null());

    let images = format!("plan model.onnx --data {}/demo {job}", env!("CARGO_MANIFEST_DIR"));
    assert!(workspace.text(&images).contains("computed once"));
    assert!(!workspace.text(&format!("{images} --flip")).contains("computed once"));
}

#[test]
fn a_bad_sample_is_still_named() {
    let workspace = Workspace::new();
    workspace.samples("data.npz", 12, |x, _| x[7 * PIXELS] = f32::INFINITY);
    let line = format!("train model.onnx --data data.npz {DEVICE} {FROZEN} --epochs 3");
    workspace.fails(&line, 1, &["frozen layers", "sample 7 of data.npz"]);
}

/// Three passes in which only the head trains.
fn head_alone(workspace: &Workspace) -> (Model, Data<'static>, Training) {
    let mut training = Training::default();
    (training.out, training.batch, training.epochs) = (workspace.path("out"), Some(5), Some(3));
    (training.freeze, training.unfreeze) = (vec!["*".into()], vec!["9".into()]);
    training.batch_norm = Mode::Eval;
    (Model::new(workspace.path("model.onnx")), Data::file(workspace.path("data.npz")), training)
}

#[test]
fn a_watcher_can_interrupt_the_curve_of_the_cached_job() {
    let workspace = Workspace::new();
    let (model, data, training) = head_alone(&workspace);
    let (mut resources, mut planning) = (Resources::default(), Planning::default());
    planning.curve = true;
    // The first curve is the plain job's.
    let curves = AtomicU32::new(0);
    resources.watcher = Watcher::new(move |progress| {
        let begins = progress.unit == Unit::Budgets && progress.done == 1;
        match begins && curves.fetch_add(1, Ordering::Relaxed) == 1 {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    let plan = tightfit::plan_training(&model, Some(data), None, &training, &resources, &planning);
    assert_eq!(plan.unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
fn a_caller_can_interrupt_the_extraction() {
    let workspace = Workspace::new();
    let (model, data, training) = head_alone(&workspace);
    let mut seen = Vec::new();
    let trained =
        tightfit::train(&model, data, None, &training, &Resources::default(), &mut |event| {
            let Event::Caching { done, .. } = *event else { return ControlFlow::Continue(()) };
            seen.push(done);
            if done < 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
        .unwrap();
    assert_eq!((trained.ending, trained.steps, seen), (Ending::Interrupted, 0, vec![0, 5, 10]));
}
