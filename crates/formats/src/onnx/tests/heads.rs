//! Replacing the last layer.

use tightfit_graph::Init;

use super::sketch::{ANY, Built, Sketch, assert_says, classifier};
use crate::onnx::Switch;

/// The model with 7 classes, after checking which tensors changed and what it outputs.
#[track_caller]
fn replaced(sketch: &Sketch, changed: &[&str], shape: &[usize]) -> Built {
    let mut opened = sketch.open();
    assert_eq!(opened.model.replace_head(7).unwrap(), changed);
    let built = opened.build(Switch::AsExported).unwrap();
    assert_eq!(built.shape, shape);
    assert_eq!(built.reimport().shape, shape);
    built
}

#[test]
fn a_linear_head_starts_as_pytorchs_does() {
    let built = replaced(&classifier(), &["fc.weight", "fc.bias"], &[7]);
    assert_eq!(built.state("fc.weight").shape, [7, 24]);
    for name in ["fc.weight", "fc.bias"] {
        assert_eq!(built.state(name).init, Init::Uniform { bound: 1.0 / 24f32.sqrt() });
    }
}

#[test]
fn a_transposed_weight_and_a_separate_bias_are_found() {
    let sketch = Sketch::new(&[ANY, 4]).weight("w", &[1, 4]).weight("b", &[1]);
    let sketch = sketch.nodes("t = Transpose w; a = MatMul x t; c = Add b a; y = Sigmoid c");
    assert_eq!(replaced(&sketch, &["w", "b"], &[7]).state("w").shape, [7, 4]);
}

#[test]
fn constants_that_count_the_classes_are_mended() {
    for (batch, target) in [(1, "[1,5]"), (5, "[5,5]"), (ANY, "[-1,5]")] {
        let sketch = Sketch::new(&[batch, 3, 4, 4]).weight("w", &[5, 3, 1, 1]).nodes(&format!(
            "a = Conv x w; b = Relu a; c = GlobalAveragePool b; s = Constant value_ints={target};
             y = Reshape c s"
        ));
        replaced(&sketch, &["w"], &[7]);
    }
}

#[test]
fn a_segmenter_may_end_in_two_layers_and_a_normalisation() {
    let sketch =
        Sketch::new(&[1, 3, 4, 4]).weight("low", &[5, 3, 1, 1]).weight("high", &[3, 5, 1, 1]);
    let sketch = ["g", "b", "m", "v"].iter().fold(sketch, |sketch, name| sketch.weight(name, &[5]));
    let sketch = sketch.nodes(
        "p = Conv x low; q = ConvTranspose x high; r = Add p q; n = BatchNormalization r g b m v;
         s = Constant value_ints=[1,5,8,8]; y = Resize n _ _ s mode=linear",
    );
    let built = replaced(&sketch, &["low", "high", "g", "b", "m", "v"], &[7, 8, 8]);
    assert_eq!(built.state("high").shape, [3, 7, 1, 1]);
    assert_eq!(["g", "b", "m", "v"].map(|name| built.contents(name)[6]), [1.0, 0.0, 0.0, 1.0]);
}

#[test]
fn what_has_no_head_of_its_own_is_refused() {
    let cases = [
        ("a = MatMul x w; y = MatMul a w", "shares its weights with node 'a'"),
        ("a = MatMul x w; y = Concat a a axis=1", "node 'y' (Concat)"),
        ("a = MatMul x w; y = Add a x", "without passing a layer"),
        ("t = Tanh w; y = MatMul x t", "computed"),
    ];
    for (nodes, words) in cases {
        let mut opened = Sketch::new(&[ANY, 4]).weight("w", &[4, 4]).nodes(nodes).open();
        assert_says(&opened.model.replace_head(7).unwrap_err(), &["--classes", words]);
    }
}
