//! Writes models from a short notation, and builds them.

use std::fs;

use tempfile::TempDir;
use tightfit_graph::{Builder, Graph, Role, State, States};

use crate::onnx::schema::{
    attribute, attribute_type, graph, model, node, opset, tensor, value_info,
};
use crate::onnx::{Model, Options, Switch};
use crate::protobuf::Message;
use crate::{FormatError, Loader};

/// An open extent.
pub const ANY: i64 = -1;

/// A model whose input is `x` and whose output is `y`.
#[derive(Clone)]
pub struct Sketch {
    pub graph: Message,
    pub opset: i64,
}

impl Sketch {
    pub fn new(shape: &[i64]) -> Self {
        let dims = shape.iter().fold(Message::new(), |dims, &extent| {
            dims.nested(value_info::DIM, &Message::new().integer(value_info::DIM_VALUE, extent))
        });
        let floats = Message::new().integer(value_info::ELEMENT_TYPE, 1);
        let declare = |name, tensor_type: &Message| {
            let any_type = Message::new().nested(value_info::TENSOR_TYPE, tensor_type);
            Message::new().text(value_info::NAME, name).nested(value_info::TYPE, &any_type)
        };
        let graph = Message::new()
            .nested(graph::INPUT, &declare("x", &floats.clone().nested(value_info::SHAPE, &dims)))
            .nested(graph::OUTPUT, &declare("y", &floats));
        Self { graph, opset: 20 }
    }

    pub fn with(self, field: u64, message: &Message) -> Self {
        Self { graph: self.graph.nested(field, message), ..self }
    }

    /// Adds nodes, separated by semicolons; see [`node_of`].
    pub fn nodes(self, text: &str) -> Self {
        text.split(';').fold(self, |sketch, text| sketch.with(graph::NODE, &node_of(text)))
    }

    /// Adds an initializer that repeats `pattern`.
    pub fn floats(self, name: &str, shape: &[i64], pattern: &[f32]) -> Self {
        let numbers = pattern.iter().cycle().take(shape.iter().product::<i64>() as usize);
        let bytes: Vec<u8> = numbers.flat_map(|number| number.to_le_bytes()).collect();
        self.with(graph::INITIALIZER, &header(name, 1, shape).data(tensor::RAW_DATA, &bytes))
    }

    /// Adds an initializer that does not look fresh.
    pub fn weight(self, name: &str, shape: &[i64]) -> Self {
        self.floats(name, shape, &[0.5, -1.0, 2.0, 0.25, 3.0, 1.5, -0.75])
    }

    pub fn integers(self, name: &str, shape: &[i64], numbers: &[i64]) -> Self {
        let add = |message: Message, &number| message.integer(tensor::INT64_DATA, number);
        self.with(graph::INITIALIZER, &numbers.iter().fold(header(name, 7, shape), add))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let opset = Message::new().integer(opset::VERSION, self.opset);
        let message =
            Message::new().integer(model::IR_VERSION, 9).nested(model::GRAPH, &self.graph);
        message.nested(model::OPSET_IMPORT, &opset).bytes().to_vec()
    }

    pub fn open(&self) -> Opened {
        Opened::new(&self.bytes()).unwrap()
    }

    pub fn build(&self) -> Built {
        self.open().build(Switch::AsExported).unwrap()
    }

    /// Asserts that opening or building fails as bad input, with all of `words`.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        let built = Opened::new(&self.bytes()).and_then(|opened| opened.build(Switch::AsExported));
        assert_says(&built.err().expect("it was accepted"), words);
    }
}

#[track_caller]
pub fn assert_says(error: &FormatError, words: &[&str]) {
    let message = error.to_string();
    assert!(error.is_bad_input() && message.contains("model.onnx"), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message} lacks one of {words:?}");
}

/// A tensor with no data yet.
pub fn header(name: &str, data_type: i64, shape: &[i64]) -> Message {
    let dims =
        shape.iter().fold(Message::new(), |dims, &extent| dims.integer(tensor::DIMS, extent));
    dims.integer(tensor::DATA_TYPE, data_type).text(tensor::NAME, name)
}

/// A node such as `y,z = Op a _ b axis=1 perm=[1,0] alpha=0.5 mode=edge`, where `_` is left out.
pub fn node_of(text: &str) -> Message {
    let words: Vec<&str> = text.split_whitespace().collect();
    let outputs = words[0].split(',').fold(Message::new(), |m, name| m.text(node::OUTPUT, name));
    words[3..].iter().fold(outputs.text(node::OP_TYPE, words[2]), |message, &word| {
        match word.split_once('=') {
            Some((name, value)) => message.nested(node::ATTRIBUTE, &attribute_of(name, value)),
            None => message.text(node::INPUT, if word == "_" { "" } else { word }),
        }
    })
}

fn attribute_of(name: &str, value: &str) -> Message {
    let typed = |code| Message::new().text(attribute::NAME, name).integer(attribute::TYPE, code);
    if let Some(list) = value.strip_prefix('[') {
        let numbers = list.trim_end_matches(']').split(',').map(|word| word.parse().unwrap());
        return numbers.fold(typed(attribute_type::INTS), |m, n| m.integer(attribute::INTS, n));
    }
    match (value.parse::<i64>(), value.parse::<f32>()) {
        (Ok(number), _) => typed(attribute_type::INT).integer(attribute::INT, number),
        (_, Ok(number)) => {
            typed(attribute_type::FLOAT).data(attribute::FLOAT, &number.to_le_bytes())
        }
        _ => typed(attribute_type::STRING).text(attribute::STRING, value),
    }
}

/// A model, and the folder that it lasts as long as.
pub struct Opened {
    pub model: Model,
    _folder: TempDir,
}

impl Opened {
    pub fn new(bytes: &[u8]) -> Result<Self, FormatError> {
        Self::within(tempfile::tempdir().unwrap(), bytes)
    }

    pub fn within(folder: TempDir, bytes: &[u8]) -> Result<Self, FormatError> {
        let path = folder.path().join("model.onnx");
        fs::write(&path, bytes).unwrap();
        Ok(Self { model: Model::open(&path)?, _folder: folder })
    }

    pub fn build(self, switch: Switch) -> Result<Built, FormatError> {
        self.build_with(switch, false, &|_| false)
    }

    pub fn build_with(
        self,
        switch: Switch,
        whole: bool,
        unfreeze: &dyn Fn(&str) -> bool,
    ) -> Result<Built, FormatError> {
        let extents = |shape: &[Option<usize>]| {
            shape.iter().skip(usize::from(!whole)).map(|extent| extent.unwrap_or(4)).collect()
        };
        let input_shapes: Vec<_> =
            self.model.inputs().iter().map(|it| extents(&it.shape)).collect();
        let (input_shapes, batch_statistics, dropout) = (&input_shapes[..], switch, switch);
        let mut states = States::default();
        let mut builder = Builder::new(&mut states);
        let options = Options { input_shapes, whole, batch_statistics, dropout, unfreeze };
        let imported = self.model.build(&mut builder, &options)?;
        let output = &imported.outputs[0].1;
        builder.output(output);
        let (graph, shape) = (builder.finish(), output.shape().to_vec());
        Ok(Built { opened: self, states, graph, shape, warnings: imported.warnings })
    }
}

pub struct Built {
    pub opened: Opened,
    pub states: States,
    pub graph: Graph,
    /// One sample's output.
    pub shape: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Built {
    pub fn state(&self, name: &str) -> &State {
        &self.states[self.states.find(name).unwrap_or_else(|| panic!("there is no '{name}'"))]
    }

    /// The names of the states with this role, sorted.
    pub fn with_role(&self, role: Role) -> Vec<&str> {
        let states = self.states.iter().filter(|(_, state)| state.role == role);
        let mut names: Vec<&str> = states.map(|(_, state)| state.name.as_str()).collect();
        names.sort_unstable();
        names
    }

    pub fn contents(&self, name: &str) -> Vec<f32> {
        let mut contents = Vec::new();
        let append = &mut |_, chunk: &[f32]| {
            contents.extend(chunk);
            Ok(())
        };
        Loader::new(0).load(self.state(name), append).unwrap();
        contents
    }

    pub fn is_random(&self) -> bool {
        format!("{:?}", self.graph.nodes).contains("Uniform")
    }

    pub fn updates_statistics(&self) -> bool {
        self.graph
            .nodes
            .iter()
            .flat_map(|node| &node.outputs)
            .any(|&id| self.graph.state(id).is_some())
    }

    /// An export in which each state holds [`trained`] numbers.
    pub fn export(&self, metadata: &[(String, String)]) -> Result<Vec<u8>, FormatError> {
        let mut bytes = Vec::new();
        self.opened.model.export(&mut bytes, &self.states, metadata, &mut |id, first, chunk| {
            chunk.copy_from_slice(&trained(&self.states[id])[first..][..chunk.len()]);
            Ok(())
        })?;
        Ok(bytes)
    }

    pub fn reimport(&self) -> Self {
        Opened::new(&self.export(&[]).unwrap()).unwrap().build(Switch::AsExported).unwrap()
    }
}

/// Contents that differ from state to state, and from any in a sketch.
pub fn trained(state: &State) -> Vec<f32> {
    let start: usize = state.name.bytes().map(usize::from).sum();
    (start..start + state.elements()).map(|number| number as f32).collect()
}

/// A convolutional classifier of `[batch, 3, 4, 4]` in training mode, with a batch of 2 baked in.
pub fn classifier() -> Sketch {
    Sketch::new(&[2, 3, 4, 4])
        .weight("conv.weight", &[6, 3, 3, 3])
        .floats("norm.weight", &[6], &[1.0])
        .floats("norm.bias", &[6], &[0.0])
        .weight("fc.weight", &[5, 24])
        .weight("fc.bias", &[5])
        .floats("ratio", &[], &[0.5])
        .integers("on", &[], &[1])
        .nodes(
            "norm.running_mean = Identity norm.bias; norm.running_var = Identity norm.weight;
             a = Conv x conv.weight pads=[1,1,1,1];
             b,m,v = BatchNormalization a norm.weight norm.bias norm.running_mean norm.running_var
                 training_mode=1;
             c = Relu b; d = MaxPool c kernel_shape=[2,2] strides=[2,2];
             flat = Constant value_ints=[2,24]; e = Reshape d flat;
             f = Dropout e ratio on; y = Gemm f fc.weight fc.bias transB=1",
        )
}
