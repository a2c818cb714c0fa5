//! Models without their weights.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tightfit_formats::net::{Opened, Request};
use tightfit_formats::onnx::{self, Options};
use tightfit_formats::skeleton::{self, Skeleton};
use tightfit_formats::{FormatError, Loader, caffe, darknet};
use tightfit_graph::{Builder, Init, States};

fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

fn models() -> [Opened; 3] {
    let [cfg, prototxt] =
        ["cfg", "prototxt"].map(|it| in_repository(&format!("tests/models/layers.{it}")));
    let request = |path| Request { path, weights: None, input_shapes: &[] };
    [
        onnx::Model::open(&in_repository("demo/model.onnx")).unwrap().into(),
        darknet::open(&request(&cfg)).unwrap(),
        caffe::open(&request(&prototxt)).unwrap(),
    ]
}

/// The graph in words, and its states.
fn build(model: &onnx::Model) -> Result<(String, States), FormatError> {
    let sample = |port: &onnx::Port| port.shape.iter().skip(1).map(|n| n.unwrap_or(1)).collect();
    let input_shapes = &Vec::from_iter(model.inputs().iter().map(sample));
    let options = Options::as_exported(input_shapes);
    let mut states = States::default();
    let mut builder = Builder::new(&mut states);
    model.build(&mut builder, &options)?.outputs.iter().for_each(|(_, it)| builder.output(it));
    Ok((format!("{:?}", builder.finish()), states))
}

fn export(model: &onnx::Model, states: &States) -> Vec<u8> {
    let (mut bytes, mut loader) = (Vec::new(), Loader::new(0));
    let read = &mut |id, first, out: &mut [f32]| {
        loader.fill(&states[id].name, &states[id].init, first, out)
    };
    model.export(&mut bytes, states, &[], read).unwrap();
    bytes
}

/// A model's skeleton, and its constants.
fn bare(opened: &Opened, states: &States) -> (Vec<u8>, States) {
    let skeleton = Skeleton { opened, recipe: &opened.recipe, metadata: &[], states };
    let mut bytes = Vec::new();
    skeleton.write(&mut bytes).unwrap();
    assert_eq!(bytes.len() as u64, skeleton.file_bytes().unwrap());
    (bytes, skeleton.constants())
}

fn open(
    file: &Path,
    bytes: &[u8],
    states: &States,
    constants: &States,
) -> Result<Opened, FormatError> {
    fs::write(file, [b"lead", bytes].concat()).unwrap();
    skeleton::open(file, 4..4 + bytes.len() as u64, states, constants, 0)
}

#[test]
fn a_skeleton_builds_with_no_weights_and_exports_as_its_model_does() {
    let file = NamedTempFile::new().unwrap();
    for opened in models() {
        let (graph, states) = build(&opened.model).unwrap();
        let (bytes, constants) = bare(&opened, &states);
        let mut sealed = states.clone();
        for (id, _) in states.iter().filter(|(_, state)| state.role.is_of_model()) {
            sealed[id].init = Init::Sealed { file: file.path().into(), offset: 0 };
        }
        let again = open(file.path(), &bytes, &sealed, &constants).unwrap();
        assert!(export(&again.model, &states) == export(&opened.model, &states));
        assert_eq!(build(&again.model).unwrap().0, graph);
        assert_eq!(again.recipe, opened.recipe);
    }
}

#[test]
fn a_skeleton_that_is_cut_short_is_refused() {
    let file = NamedTempFile::new().unwrap();
    for opened in models() {
        let states = build(&opened.model).unwrap().1;
        let (bytes, constants) = bare(&opened, &states);
        assert!(open(file.path(), &bytes[..bytes.len() - 1], &states, &constants).is_err());
    }
}
