//! Models: opened, built for training, and exported.

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use tightfit_formats::net::{Opened, Request};
use tightfit_formats::onnx::{self, Options};
use tightfit_formats::skeleton::{self, Skeleton};
use tightfit_formats::{FormatError, caffe, darknet, hf, nntrainer};
use tightfit_graph::{Builder, Loss, Role, States, Tensor};

use super::safetensors_file;
use crate::{Case, Syntax, Target, Verdict, bundle, stored_seeds};

/// A few bytes can ask for a table of positions or of taps, whose size only a limit bounds.
const TABLE_BYTES: u64 = 512 << 20;

/// An ONNX file.
pub const ONNX: Target = Target {
    name: "onnx",
    syntax: Syntax::Protobuf,
    seeds: || stored_seeds("onnx", "onnx"),
    parse: |case| train(case, onnx::Model::open(&case.write("m.onnx", case.input)).map(Into::into)),
};

/// A `.cfg`, and any `m.weights`.
pub const DARKNET: Target = Target {
    name: "darknet",
    syntax: Syntax::Text,
    seeds: || {
        let cfg = b"[net]\ninputs=2\n[connected]\noutput=1\nbatch_normalize=1\n";
        let weights = [bytemuck::cast_slice(&[0, 2, 0, 7, 0]), &[0; 24][..]].concat();
        let trained = bundle(&[("m.cfg", cfg), ("m.weights", &weights)]);
        let layers = include_bytes!("../../../../tests/models/layers.cfg").into();
        [stored_seeds("darknet", "cfg"), vec![trained, layers]].concat()
    },
    parse: |case| import(case, darknet::open, ["m.cfg", "m.weights"]),
};

/// Caffe's network or solver.
pub const PROTOTXT: Target = Target {
    name: "prototxt",
    syntax: Syntax::Text,
    seeds: || {
        let layers = include_bytes!("../../../../tests/models/layers.prototxt").into();
        [stored_seeds("prototxt", "txt"), vec![layers]].concat()
    },
    parse: |case| import(case, caffe::open, ["m.prototxt", "m.caffemodel"]),
};

/// An `.ini`, its backbones, and any `m.bin`.
pub const NNTRAINER: Target = Target {
    name: "nntrainer",
    syntax: Syntax::Text,
    seeds: || {
        let ini = b"[Model]\nloss=mse\n[a]\ntype=fully_connected\ninput_shape=1:1:2\nunit=1\n";
        let weights = [&[0; 12][..], b"adam", &[3, 0, 0, 0, 9, 0, 0, 0]].concat();
        let trained = bundle(&[("m.ini", ini), ("m.bin", &weights)]);
        [stored_seeds("nntrainer", "txt"), vec![trained]].concat()
    },
    parse: |case| import(case, nntrainer::open, ["m.ini", "m.bin"]),
};

/// The structure of a sealed model, after a byte that chooses its tensors.
pub const SKELETON: Target = Target {
    name: "skeleton",
    syntax: Syntax::Binary,
    seeds: || Vec::from_iter(SKELETONS.iter().map(|(bytes, ..)| bytes.clone())),
    parse: |case| {
        let (&choice, _) = case.input.split_first().ok_or("it is empty")?;
        let (_, states, constants) = &SKELETONS[usize::from(choice) % SKELETONS.len()];
        let (path, range) = (case.write("m.sealed", case.input), 1..case.input.len() as u64);
        let opened = skeleton::open(&path, range, states, constants, 0);
        // Unsealing exports it with what was learnt when it was last built.
        let exported = opened.and_then(|it| it.model.export_len(states, &[]).map(|_| it));
        train(case, exported)
    },
};

/// A folder's `config.json`, and any index of shards or `adapter_config.json`.
pub const HUGGING_FACE: Target = Target {
    name: "hugging_face",
    syntax: Syntax::Text,
    seeds: || stored_seeds("hugging_face", "txt"),
    parse: |case| {
        case.allow(TABLE_BYTES);
        let is_sharded = case.input.windows(10).any(|it| it == b"weight_map");
        case.write(if is_sharded { "part" } else { "model.safetensors" }, &LANGUAGE_WEIGHTS);
        case.unpack("config.json");
        let folder = &case.folder();
        let run = || {
            if hf::timm::is_in(folder) {
                let request = Request { path: folder, weights: None, input_shapes: &[] };
                return hf::timm::open(folder, &request, None).map(drop);
            }
            let adapter = hf::Adapter::open(folder)?.map(|it| hf::Adapter { weights: None, ..it });
            let (model, mut states) = (hf::Model::open(folder, adapter)?, States::default());
            model.end_tokens()?;
            let options =
                hf::Options { tokens: 3, dropout: true, cache: None, unfreeze: &|_| false };
            let mut builder = Builder::new(&mut states);
            let hidden = model.build(&mut builder, &options)?.hidden;
            learn(builder, &hidden, 1);
            Ok(())
        };
        run().map_err(|error| refusal(case, &error))
    },
};

/// A layer of Llama and one of GPT-2, in which every extent is 4.
static LANGUAGE_WEIGHTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let llama = "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj \
        mlp.gate_proj mlp.up_proj mlp.down_proj input_layernorm post_attention_layernorm";
    let llama = llama.split(' ').map(|name| format!("layers.0.{name}"));
    let gpt2 = "attn.c_attn attn.c_proj mlp.c_fc mlp.c_proj ln_1 ln_2";
    let gpt2 = gpt2.split(' ').map(|name| format!("h.0.{name}"));
    let ends = ["embed_tokens", "norm", "lm_head", "wte", "wpe", "ln_f"].map(String::from);
    let tensors = llama.chain(gpt2).chain(ends).flat_map(|name| {
        let width = if name.ends_with("c_attn") { 12 } else { 4 };
        let is_norm = name.contains("norm") || name.contains("ln_");
        let weight = if is_norm { vec![4] } else { vec![4, width] };
        [(format!("{name}.weight"), weight), (format!("{name}.bias"), vec![width])]
    });
    safetensors_file(tensors)
});

/// Each skeleton after its number, with its states and constants.
static SKELETONS: LazyLock<Vec<(Vec<u8>, States, States)>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let [cfg, prototxt] =
        ["cfg", "prototxt"].map(|it| root.join(format!("../../tests/models/layers.{it}")));
    let request = |path| Request { path, weights: None, input_shapes: &[] };
    let files = ["image", "indices", "sequence"].map(|name| format!("seeds/onnx/{name}.onnx"));
    let files = files.map(|file| onnx::Model::open(&root.join(file)).map(Opened::from));
    let models = [darknet::open(&request(&cfg)), caffe::open(&request(&prototxt))];
    let strip = |(number, opened): (u8, Result<Opened, FormatError>)| {
        let opened = &opened.unwrap();
        let (states, mut bytes) = (build(&opened.model).unwrap(), vec![number]);
        let skeleton = Skeleton { opened, recipe: &opened.recipe, metadata: &[], states: &states };
        skeleton.write(&mut bytes).unwrap();
        let constants = skeleton.constants();
        (bytes, states, constants)
    };
    (0..).zip(models.into_iter().chain(files)).map(strip).collect()
});

type Importer = fn(&Request) -> Result<Opened, FormatError>;

fn import(case: &Case, open: Importer, [layers, weights]: [&str; 2]) -> Verdict {
    let (path, weights) = (&case.unpack_confined(layers), case.folder().join(weights));
    let weights = Some(&*weights).filter(|file| file.exists());
    train(case, open(&Request { path, weights, input_shapes: &[] }))
}

/// Does with a model all that training does but plan and compute.
pub(super) fn train(case: &Case, opened: Result<Opened, FormatError>) -> Verdict {
    case.allow(TABLE_BYTES);
    let run = || {
        let Opened { model, native, .. } = opened?;
        let states = build(&model)?;
        native.inspect(|native| _ = native.file_bytes(&states));
        // Weights that start at random can be of any size.
        if model.export_len(&states, &[])? <= 1 << 16 {
            model.export(&mut io::sink(), &states, &[], &mut |_, _, _| Ok(()))?;
        }
        Ok(())
    };
    run().map_err(|error| refusal(case, &error))
}

fn build(model: &onnx::Model) -> Result<States, FormatError> {
    let sample = |port: &onnx::Port| port.shape.iter().skip(1).map(|n| n.unwrap_or(2)).collect();
    let input_shapes = &Vec::from_iter(model.inputs().iter().map(sample));
    let options = Options::as_exported(input_shapes);
    let mut states = States::default();
    let mut builder = Builder::new(&mut states);
    let outputs = match model.build_with_auxiliary(&mut builder, &options) {
        Ok(imported) => imported.outputs,
        Err(refusal) => {
            // As `run` does for a model that has no batch axis.
            let shape = |port: &onnx::Port| port.shape.iter().map(|n| n.unwrap_or(2)).collect();
            let input_shapes = &Vec::from_iter(model.inputs().iter().map(shape));
            let (options, mut states) =
                (Options { input_shapes, whole: true, ..options }, States::default());
            let mut builder = Builder::new(&mut states);
            let outputs = model.build(&mut builder, &options).or(Err(refusal))?.outputs;
            outputs.iter().for_each(|(_, output)| builder.output(output));
            builder.finish();
            return Ok(states);
        }
    };
    learn(builder, &outputs[0].1, input_shapes.len());
    Ok(states)
}

/// Finishes a graph with a loss against the labels in `column`, and its gradients.
fn learn(mut builder: Builder, output: &Tensor, column: usize) {
    let labels = builder.input(column, output.shape()).unwrap();
    let totals = builder.loss(&Loss::Mse, output, &labels).unwrap();
    let weights = builder.states().iter().filter(|(_, state)| state.role == Role::Parameter);
    let weights = Vec::from_iter(weights.map(|(id, _)| id));
    let gradients = builder.gradients(totals.loss, &weights);
    builder.accumulate(&gradients, totals.weight);
    builder.finish();
}

/// It must name a file.
#[track_caller]
pub(super) fn refusal(case: &Case, error: &FormatError) -> String {
    let message = case.refusal(error, error.is_bad_input());
    assert!(message.len() < error.to_string().len(), "no file is named in: {message}");
    message
}
