//! Rewrites save less for the backward pass, and change no bit of any gradient.

use fastrand::Rng;
use tightfit_kernels::{Call, Level, Op, Serial};

use crate::{
    BatchNorm, Builder, FoldKind, Graph, Init, Phase, Role, Scalar, Sliding, State, States, Tensor,
};

const CHANNELS: usize = 8;
const SIDE: usize = 32;
/// Floats in an activation before any pooling.
const IMAGE: usize = CHANNELS * SIDE * SIDE;

struct Layers<'a, 's> {
    builder: &'a mut Builder<'s>,
    tensors: usize,
}

impl Layers<'_, '_> {
    fn tensor(&mut self, shape: &[usize], role: Role) -> Tensor {
        self.tensors += 1;
        let (name, shape) = (self.tensors.to_string(), shape.to_vec());
        self.builder.state(State { name, shape, role, init: Init::Fill(0.0) }).unwrap()
    }

    /// Only a parameter trains.
    fn conv(&mut self, x: &Tensor, role: Role) -> Tensor {
        let weights = self.tensor(&[CHANNELS, CHANNELS, 3, 3], role);
        self.builder.conv(x, &weights, &Sliding::even(2, 1, 1), 1).unwrap()
    }

    fn unit(&mut self, x: &Tensor, role: Role, high: f32) -> Tensor {
        let y = self.conv(x, role);
        self.builder.map([&y], |[y]| y.clamp(0.0, high)).unwrap()
    }

    fn trained(&mut self, x: &Tensor) -> Tensor {
        self.unit(x, Role::Parameter, f32::INFINITY)
    }

    fn normalised(&mut self, x: &Tensor) -> Tensor {
        let y = self.conv(x, Role::Parameter);
        let [scale, bias, mean, variance] =
            &[(); 4].map(|()| self.tensor(&[CHANNELS], Role::Parameter));
        let norm = BatchNorm { scale, bias, mean, variance, epsilon: 1e-5, momentum: Some(0.1) };
        let y = self.builder.batch_norm(&y, &norm).unwrap();
        self.builder.map([&y], |[y]| y.relu()).unwrap()
    }

    fn pool(&mut self, x: &Tensor, kernel: usize) -> Tensor {
        let how = Sliding::even(2, 2, (kernel - 1) / 2);
        self.builder.max_pool(x, &[kernel; 2], &how).unwrap()
    }
}

/// The graph of a model's gradients, once rewritten. They must have the bits of the plain graph's.
fn rewritten(model: impl Fn(&mut Layers, &Tensor) -> Tensor) -> Graph {
    let mut states = States::default();
    let mut builder = Builder::new(&mut states);
    let x = builder.input(0, &[1, CHANNELS, SIDE, SIDE]).unwrap();
    let mut layers = Layers { builder: &mut builder, tensors: 0 };
    let y = model(&mut layers, &x);
    let weights = layers.tensor(y.shape(), Role::Table);
    let loss =
        builder.map_reduce([&y, &weights], &[1, 2, 3], FoldKind::Sum, |[y, w]| y * w).unwrap();
    let parameters = builder.states.iter().filter(|(_, state)| state.role == Role::Parameter);
    let parameters: Vec<_> = parameters.map(|(id, _)| id).collect();
    let gradients = builder.gradients(loss.value, &parameters);
    builder.graph.outputs.push(loss.value);
    builder.graph.outputs.extend(gradients.iter().map(|&(_, gradient)| gradient));

    let plain = builder.graph.clone();
    let graph = builder.finish();
    let expected = run(&plain);
    assert!(expected.iter().all(|&bits| f32::from_bits(bits).is_normal() || bits << 1 == 0));
    assert!(expected.iter().filter(|&&bits| bits << 1 != 0).count() > expected.len() / 2);
    assert!(run(&graph) == expected, "the gradients changed");
    graph
}

/// The bits of the outputs, for one row of random inputs and states.
fn run(graph: &Graph) -> Vec<u32> {
    let mut rng = Rng::with_seed(1);
    let mut random = |len| (0..len).map(|_| rng.f32() - 0.5).collect();
    let mut values: Vec<Vec<f32>> = graph.values.iter().map(|value| random(value.len)).collect();
    for node in &graph.nodes {
        let mut outputs: Vec<_> =
            node.outputs.iter().map(|id| values[id.index()].clone()).collect();
        node.op.kernel().run(Call {
            level: Level::new(),
            workers: &Serial,
            inputs: &node.inputs.iter().map(|id| &values[id.index()][..]).collect::<Vec<_>>(),
            outputs: &mut outputs.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>(),
            scratch: &mut vec![0.0; node.op.kernel().scratch(1)],
            first_row: 0,
            rows: 1,
            piece: None,
            scalars: &[1.0; Scalar::COUNT],
            seed: 0,
        });
        node.outputs.iter().zip(outputs).for_each(|(id, output)| values[id.index()] = output);
    }
    graph.outputs.iter().flat_map(|id| &values[id.index()]).map(|x| x.to_bits()).collect()
}

/// Floats that the forward pass computes for each row, and the backward pass reads.
fn saved(graph: &Graph) -> usize {
    let of = |phase| graph.nodes.iter().filter(move |node| node.phase == phase);
    let computed = of(Phase::Forward).flat_map(|node| &node.outputs);
    let saved = computed.filter(|id| of(Phase::Backward).any(|node| node.inputs.contains(id)));
    saved.map(|&id| graph.value(id)).filter(|value| value.batched).map(|value| value.len).sum()
}

fn has_masks(graph: &Graph) -> bool {
    graph.nodes.iter().any(|node| matches!(node.op, Op::Mask(_)))
}

/// The first convolution's weight gradient reads a channels-last copy of the input.
const INPUT: usize = IMAGE;

#[test]
fn a_pool_after_a_clamp_saves_a_byte_for_each_window() {
    let graph = rewritten(|layers, x| {
        [2, 3].into_iter().fold(x.clone(), |x, kernel| {
            let y = layers.trained(&x);
            let y = layers.unit(&y, Role::Parameter, 0.5);
            layers.pool(&y, kernel)
        })
    });
    // Each block's weight gradients read its input and its first activation.
    let block = |image| 2 * image + image / 4 / 4;
    assert_eq!(saved(&graph), block(IMAGE) + block(IMAGE / 4));
    assert!(!has_masks(&graph));
}

#[test]
fn frozen_layers_save_a_bit_for_each_element() {
    let graph = rewritten(|layers, x| {
        let y = layers.trained(x);
        let y = layers.unit(&y, Role::Table, 0.5);
        let y = layers.unit(&y, Role::Table, f32::INFINITY);
        layers.conv(&y, Role::Parameter)
    });
    assert_eq!(saved(&graph), INPUT + 2 * IMAGE / 32 + IMAGE);
}

#[test]
fn an_activation_that_is_pooled_and_skipped_saves_both() {
    let graph = rewritten(|layers, x| {
        let y = layers.trained(x);
        let (pooled, skipped) = (layers.pool(&y, 3), layers.builder.mean(&y, &[2, 3]).unwrap());
        layers.builder.map([&pooled, &skipped], |[a, b]| a + b).unwrap()
    });
    assert_eq!(saved(&graph), INPUT + IMAGE / 32 + IMAGE / 4 / 4);
}

#[test]
fn a_normalised_activation_gets_winners_but_no_mask() {
    let graph = rewritten(|layers, x| {
        let y = layers.normalised(x);
        let y = layers.pool(&y, 3);
        layers.normalised(&y)
    });
    assert_eq!(saved(&graph), INPUT + IMAGE + IMAGE / 4 / 4 + 3 * IMAGE / 4);
    assert!(!has_masks(&graph));
}

#[test]
fn a_window_with_too_many_taps_saves_its_input() {
    let graph = rewritten(|layers, x| {
        let y = layers.trained(x);
        layers.pool(&y, 17)
    });
    assert_eq!(saved(&graph), INPUT + IMAGE);
}
