//! Loading states, and safetensors in and out.

use std::fs;

use tempfile::NamedTempFile;
use tightfit_formats::{Loader, safetensors};
use tightfit_graph::{Init, Role, State, States};

fn state(name: &str, shape: &[usize], init: Init) -> State {
    State { name: name.into(), shape: shape.to_vec(), role: Role::Parameter, init }
}

/// States that are all zero.
fn states(shapes: &[(&str, &[usize])]) -> States {
    let mut states = States::default();
    for (name, shape) in shapes {
        states.intern(state(name, shape, Init::Fill(0.0)));
    }
    states
}

fn contents(state: &State, seed: u64) -> Vec<f32> {
    let mut contents = Vec::new();
    let append = &mut |first, chunk: &[f32]| {
        assert_eq!(first, contents.len());
        contents.extend(chunk);
        Ok(())
    };
    Loader::new(seed).load(state, append).unwrap();
    contents
}

fn named(states: &States, name: &str) -> Vec<f32> {
    contents(&states[states.find(name).unwrap()], 0)
}

/// A file of all `states`, in which element `i` of state `s` is `i - s`.
fn saved(states: &States) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    let all: Vec<_> = states.iter().map(|(id, _)| id).collect();
    safetensors::write(&mut file, states, &all, &mut |id, first, chunk| {
        (first..).zip(chunk).for_each(|(index, number)| *number = index as f32 - id.0 as f32);
        Ok(())
    })
    .unwrap();
    file
}

fn file_of(header: &str, data: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat())
        .unwrap();
    file
}

#[test]
fn uniform_draws_depend_on_seed_and_name_alone() {
    let draw = |name, seed| contents(&state(name, &[100, 100], Init::Uniform { bound: 0.5 }), seed);
    let numbers = draw("a", 0);
    assert_eq!(numbers, draw("a", 0));
    assert_ne!(numbers, draw("a", 1));
    assert_ne!(numbers, draw("b", 0));
    let mut counts = [0; 10];
    numbers.iter().for_each(|number| counts[((number + 0.5) * 10.0).floor() as usize] += 1);
    assert!(counts.iter().all(|count| (880..1120).contains(count)), "{counts:?}");
}

#[test]
fn the_layout_is_the_specified_one() {
    let header = concat!(
        r#"{"a\"":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},"#,
        r#""b":{"dtype":"F32","shape":[],"data_offsets":[8,12]}}   "#
    );
    let expected = file_of(header, [0f32, 1.0, -1.0].map(f32::to_le_bytes).as_flattened());
    let written = saved(&states(&[("a\"", &[2]), ("b", &[])]));
    assert_eq!(header.len() % 8, 0);
    assert_eq!(fs::read(written).unwrap(), fs::read(expected).unwrap());
}

#[test]
fn an_overlay_matches_by_name_and_warns_of_the_rest() {
    let theirs: [(&str, &[usize]); 4] =
        [("extra", &[1]), ("body", &[50, 99]), ("head", &[9]), ("bn.num_batches_tracked", &[])];
    let file = saved(&states(&theirs));
    let mut ours = states(&[("body", &[50, 99]), ("head", &[2]), ("absent", &[1])]);
    let warnings = safetensors::overlay(file.path(), &mut ours, &["head".into()]).unwrap();
    assert_eq!(named(&ours, "body"), Vec::from_iter((-1..4949).map(|number| number as f32)));
    assert_eq!(named(&ours, "head"), [0.0; 2]);
    assert_eq!(warnings.len(), 2);
    assert!(
        warnings[0].contains("lacks absent,") && warnings[1].contains("holds extra,"),
        "{warnings:?}"
    );
}

#[test]
fn other_precisions_are_converted() {
    let header = r#"{"__metadata__":{"format":"pt"},
        "half":{"dtype":"F16","shape":[],"data_offsets":[0,2]},
        "brain":{"dtype":"BF16","shape":[],"data_offsets":[2,4]},
        "double":{"dtype":"F64","shape":[],"data_offsets":[4,12]}}"#;
    let file = file_of(header, &[&[0x00, 0x3e, 0x20, 0xc0], &0.25f64.to_le_bytes()[..]].concat());
    let mut ours = states(&[("half", &[]), ("brain", &[]), ("double", &[])]);
    assert!(safetensors::overlay(file.path(), &mut ours, &[]).unwrap().is_empty());
    assert_eq!(["half", "brain", "double"].map(|name| named(&ours, name)[0]), [1.5, -2.5, 0.25]);
}

#[test]
fn unsuitable_files_are_bad_input() {
    let entry = |name, dtype, shape, end| {
        let entry = format!(r#""dtype":"{dtype}","shape":{shape},"data_offsets":[0,{end}]"#);
        file_of(&format!(r#"{{"{name}":{{{entry}}}}}"#), &[0; 8])
    };
    let cases = [
        (entry("w", "F32", "[1,2]", 8), "has shape [1, 2]"),
        (entry("w", "I32", "[2]", 8), "type I32"),
        (entry("w", "F32", "[2]", 4), "4 bytes"),
        (entry("v", "F32", "[2]", 8), "none of its tensors (v)"),
        (file_of("[]", &[]), "damaged"),
    ];
    for (file, words) in cases {
        let error =
            safetensors::overlay(file.path(), &mut states(&[("w", &[2])]), &[]).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn every_truncation_is_refused() {
    let mut ours = states(&[("a", &[3]), ("b", &[2])]);
    let file = saved(&ours);
    for len in (0..file.as_file().metadata().unwrap().len()).rev() {
        file.as_file().set_len(len).unwrap();
        assert!(safetensors::overlay(file.path(), &mut ours, &[]).unwrap_err().is_bad_input());
    }
}
