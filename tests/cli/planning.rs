//! The curve of cost against budget, and the page that draws a plan.

use std::fs;

use serde_json::Value;

use crate::workspace::Workspace;

const JOB: &str = "plan model.onnx --batch 128 --threads 2";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The JSON in `plan.html`, cut out as a browser would.
fn contents(workspace: &Workspace) -> Value {
    let page = String::from_utf8(workspace.read("plan.html")).unwrap();
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    let (json, _) = rest.split_once("</script").unwrap();
    assert!(!json.contains('<'));
    serde_json::from_str(json).unwrap()
}

#[test]
fn each_point_of_the_curve_is_the_plan_for_its_budget() {
    let workspace = Workspace::new();
    let job = format!("{JOB} --accumulate 2");
    let unlimited = workspace.json(&format!("{job} --memory 1TiB"));
    assert!(unlimited.get("curve").is_none());
    let plan = workspace.json(&format!("{job} --memory 33MB --curve"));
    let curve = plan["curve"].as_array().unwrap();
    assert!((10..=13).contains(&curve.len()), "{curve:?}");
    assert_eq!(curve[0]["budget_bytes"], plan["minimum_bytes"]);
    // A budget also covers page tables, which are not resident.
    let peak = unlimited["peak_bytes"].as_u64().unwrap();
    let most = curve[curve.len() - 1]["budget_bytes"].as_u64().unwrap();
    assert!((peak + peak / 512..peak + (1 << 20)).contains(&most), "{most} for {peak}");

    let chosen: Vec<_> = curve.iter().filter(|point| point["chosen"] == true).collect();
    assert!(chosen.len() == 1 && chosen[0]["budget_bytes"] == 33_000_000);
    for point in [&curve[0], &curve[2], chosen[0], &curve[curve.len() - 1]] {
        let alone = workspace.json(&format!("{job} --memory {}", point["budget_bytes"]));
        for key in ["seconds", "read_bytes", "written_bytes"] {
            assert_eq!(point[key], alone[key], "{key} of {point}");
        }
    }
}

#[test]
fn the_curve_is_a_table_that_marks_the_plan() {
    let text = Workspace::new().text(&format!("{JOB} --inference --memory 1TiB --curve"));
    assert!(text.contains("time a batch"), "{text}");
    assert_eq!(text.matches("this plan").count(), 1, "{text}");
    assert!(text.lines().last().unwrap().contains("1.00x"), "{text}");
    assert!(text.ends_with("this plan\n"), "{text}");
}

#[test]
fn the_page_agrees_with_the_plan() {
    let workspace = Workspace::new();
    for flags in ["--memory min", "--memory 32MiB", "--memory 1TiB", "--inference"] {
        let plan = workspace.json(&format!("{JOB} {flags} --html plan.html"));
        let page = contents(&workspace);
        assert_eq!(page["plan"], plan);
        assert!(workspace.read("plan.html").len() < 4 << 20);

        // A mark is `[kind, layer, start, end, low, high, count, busy, bytes]`.
        let timeline = &page["timeline"];
        let total = |kinds: &[&str], field: usize| -> f64 {
            let marks = timeline["lanes"].as_array().unwrap().iter();
            let wanted = marks.filter(|mark| kinds.contains(&mark[0].as_str().unwrap()));
            wanted.map(|mark| number(&mark[field])).sum()
        };
        let threads = ["forward", "backward", "recompute", "update", "wait"];
        assert_eq!(total(&threads, 7), number(&timeline["ticks"]), "{flags}");
        assert_eq!(timeline["seconds"], plan["seconds"]);
        assert!(total(&["write"], 8) >= number(&plan["written_bytes"]), "{flags}");
        assert!(total(&["read"], 8) > number(&plan["read_bytes"]), "{flags}");
        let recomputes = plan["layers"].to_string().contains("recomputed");
        assert_eq!(total(&["recompute"], 6) > 0.0, recomputes, "{flags}");

        let tops = timeline["arena"].as_array().unwrap().iter().map(|mark| number(&mark[5]));
        let share = tops.fold(0.0, f64::max) / number(&plan["arena_bytes"]);
        assert!((0.9..=1.0).contains(&share), "{flags}: {share}");
    }
}

#[cfg(unix)]
#[test]
fn names_stay_text_in_the_page() {
    let workspace = Workspace::new();
    // Of the same length, so that the file stays valid.
    let (old, name) = (b".1/BatchNormalization", "</script><!--\"'&\\`${}");
    let mut model = workspace.read("model.onnx");
    while let Some(at) = model.windows(old.len()).position(|window| window == old) {
        model[at..][..old.len()].copy_from_slice(name.as_bytes());
    }
    let path = "<img>{script}\"&amp;.onnx";
    fs::write(workspace.path(path), model).unwrap();
    workspace.text(&format!("plan {path} --batch 2 --html plan.html"));
    let page = contents(&workspace);
    assert_eq!(page["model"], path);
    assert!(
        page["layers"].as_array().unwrap().iter().any(|layer| layer[0] == format!("/0/0{name}"))
    );

    let page = String::from_utf8(workspace.read("plan.html")).unwrap();
    for absent in ["<img", "<!--", "innerHTML", "insertAdjacentHTML", "://"] {
        assert!(!page.contains(absent), "{absent}");
    }
}

#[test]
fn the_page_replaces_no_input_and_a_failure_replaces_no_page() {
    let workspace = Workspace::new();
    workspace.fails("plan model.onnx --html model.onnx", 2, &["must end in .html"]);
    fs::copy(workspace.path("model.onnx"), workspace.path("plan.html")).unwrap();
    for job in
        ["plan.html", "model.onnx --val plan.html", "model.onnx --inference --data plan.html"]
    {
        workspace.fails(&format!("plan {job} --html ./plan.html"), 2, &["its own source"]);
    }
    workspace.fails("plan model.onnx --memory 1MiB --html plan.html", 3, &["smallest budget"]);
    assert_eq!(workspace.read("plan.html"), workspace.read("model.onnx"));
    assert!(!workspace.path(".plan.html.partial").exists());
}
