//! Which nodes can go through their operands side by side, piece by piece.
//!
//! A node divides into units, each of which covers some floats of an operand. Two nodes can share
//! a loop if a piece of each covers the same floats of the value between them. So each node gets a
//! *pace*, its units in one *stride* of the *chain* of nodes that values link it to. In a
//! convolutional network, a stride is one line of the coarsest feature map.

use smallvec::SmallVec;
use tightfit_graph::{Graph, Node, ValueId};
use tightfit_kernels::{Axis, Reach};
use tightfit_program::Band;

/// What a loop over pieces cuts up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grain {
    /// Each row of the batched values, as in bands of an image.
    Rows,
    /// Shared values: weights, with their gradients and optimizer state.
    Weights,
}

impl Grain {
    pub(crate) const ALL: [Self; 2] = [Self::Rows, Self::Weights];

    /// Whether values of this kind are what it cuts up.
    pub(crate) fn cuts(self, graph: &Graph, id: ValueId) -> bool {
        graph.value(id).batched == (self == Self::Rows)
    }
}

/// A node that divides.
pub(crate) struct Divided {
    pub chain: u32,
    pub pace: u32,
    pub axis: Axis,
    pub units: u32,
    pub carries: bool,
    /// For each operand, the floats of one unit, unless it is needed whole.
    pub reaches: SmallVec<[Option<Band>; 4]>,
}

/// All nodes' divisions for one grain.
pub(crate) struct Paces {
    pub nodes: Vec<Option<Divided>>,
    /// For each chain, how many strides cover its longest node.
    pub lengths: Vec<u32>,
    /// For each value, whether a node that divides needs it whole.
    pub needed_whole: Vec<bool>,
}

impl Paces {
    pub(crate) fn new(graph: &Graph, grain: Grain) -> Self {
        let nodes = graph.nodes.iter().map(|node| divide(graph, node, grain)).collect();
        let needed_whole = vec![false; graph.values.len()];
        let mut paces = Self { nodes, lengths: Vec::new(), needed_whole };
        let mut links: Vec<(ValueId, usize)> = Vec::new();
        for node in 0..graph.nodes.len() {
            links.extend(paces.links(graph, grain, node).map(|(id, _)| (id, node)));
        }
        links.sort_unstable();
        let steps = vec![0; graph.values.len()];
        let (members, misfits) = (Vec::new(), Vec::new());
        let mut walk = Walk { graph, grain, links: &links, steps, members, misfits };
        for node in 0..graph.nodes.len() {
            if paces.nodes[node].as_ref().is_some_and(|divided| divided.pace == 0) {
                walk.chain_from(node, &mut paces);
            }
        }
        for node in walk.misfits {
            let divided = paces.nodes[node].as_mut().expect("misfits divide");
            divided.chain = paces.lengths.len() as u32;
            paces.lengths.push(divided.units);
        }
        for (node, divided) in graph.nodes.iter().zip(&paces.nodes) {
            for (id, reach) in node.operands().zip(divided.iter().flat_map(|d| &d.reaches)) {
                paces.needed_whole[id.index()] |= reach.is_none();
            }
        }
        paces
    }

    /// The operands that tie a node to others, with their floats in one unit.
    fn links<'a>(
        &'a self,
        graph: &'a Graph,
        grain: Grain,
        node: usize,
    ) -> impl Iterator<Item = (ValueId, u64)> + 'a {
        let reaches = self.nodes[node].iter().flat_map(|divided| &divided.reaches);
        graph.nodes[node].operands().zip(reaches).filter_map(move |(id, reach)| {
            Some((id, u64::from(reach.filter(|_| grain.cuts(graph, id))?.step.get())))
        })
    }
}

fn divide(graph: &Graph, node: &Node, grain: Grain) -> Option<Divided> {
    let axis = match (grain, graph.is_batched(node)) {
        (Grain::Rows, false) => return None,
        (Grain::Rows, true) | (Grain::Weights, false) => Axis::Lines,
        (Grain::Weights, true) => Axis::Channels,
    };
    let division = node.op.kernel().division(axis)?;
    let band = |reach: &Reach| match *reach {
        Reach::Whole => Some(None),
        Reach::Band { pitch, margins } => Band::of_unit(pitch, margins).map(Some),
    };
    let reaches = division.inputs[..node.inputs.len()].iter();
    let reaches = reaches.chain(&division.outputs[..node.outputs.len()]);
    let reaches: SmallVec<[Option<Band>; 4]> = reaches.map(band).collect::<Option<_>>()?;
    // A value that is read twice must move on at one speed.
    let steps = || node.operands().zip(&reaches).filter_map(|(id, r)| Some((id, r.as_ref()?)));
    let alike = |(id, a): (_, &Band)| steps().all(|(other, b)| other != id || a.step == b.step);
    if !steps().all(alike) {
        return None;
    }
    Some(Divided {
        chain: 0,
        pace: 0,
        axis,
        units: division.units.try_into().ok()?,
        carries: division.carries,
        reaches,
    })
}

/// Spreads paces from node to node. A pace or a step of 0 is not known yet.
struct Walk<'a> {
    graph: &'a Graph,
    grain: Grain,
    /// Each value with the nodes that it links, sorted.
    links: &'a [(ValueId, usize)],
    /// For each value, its floats in one stride.
    steps: Vec<u64>,
    members: Vec<usize>,
    /// Nodes whose operands disagree. Each is a chain of its own.
    misfits: Vec<usize>,
}

impl Walk<'_> {
    fn chain_from(&mut self, first: usize, paces: &mut Paces) {
        self.members.clear();
        self.join(first, paces);
        let mut next = 0;
        while let Some(&member) = self.members.get(next) {
            next += 1;
            for id in self.graph.nodes[member].operands() {
                let start = self.links.partition_point(|&(value, _)| value < id);
                for &(_, node) in self.links[start..].iter().take_while(|link| link.0 == id) {
                    let is_new = paces.nodes[node].as_ref().is_some_and(|d| d.pace == 0);
                    if is_new && self.steps[id.index()] > 0 {
                        self.join(node, paces);
                    }
                }
            }
        }
        let members = self.members.iter().filter_map(|&node| paces.nodes[node].as_ref());
        let length = members.map(|divided| divided.units.div_ceil(divided.pace)).max();
        paces.lengths.push(length.unwrap_or(1));
    }

    fn join(&mut self, node: usize, paces: &mut Paces) {
        let links: SmallVec<[_; 4]> = paces.links(self.graph, self.grain, node).collect();
        let Some((pace, stretch)) = self.agree(&links) else {
            paces.nodes[node].as_mut().expect("it has links").pace = 1;
            return self.misfits.push(node);
        };
        if stretch > 1 {
            for &member in &self.members {
                let divided = paces.nodes[member].as_mut().expect("members divide");
                divided.pace *= stretch;
                let pace = u64::from(divided.pace);
                for (id, pitch) in paces.links(self.graph, self.grain, member) {
                    self.steps[id.index()] = pace * pitch;
                }
            }
        }
        links.iter().for_each(|&(id, pitch)| self.steps[id.index()] = u64::from(pace) * pitch);
        let divided = paces.nodes[node].as_mut().expect("it has links");
        (divided.chain, divided.pace) = (paces.lengths.len() as u32, pace);
        self.members.push(node);
    }

    /// The pace that suits all of a node's operands, and how much longer a stride must get for
    /// that to be a whole number. No step may outgrow what a band can hold.
    fn agree(&self, links: &[(ValueId, u64)]) -> Option<(u32, u32)> {
        let known = |&(id, pitch): &(ValueId, u64)| {
            Some((self.steps[id.index()], pitch)).filter(|&(step, _)| step > 0)
        };
        let (step, pitch) = links.iter().find_map(known).unwrap_or((1, 1));
        let (pace, stretch) = (step / gcd(step, pitch), pitch / gcd(step, pitch));
        let suits = |&(id, pitch): &(ValueId, u64)| {
            let step = self.steps[id.index()];
            pace * pitch <= u32::MAX.into() && (step == 0 || step * stretch == pace * pitch)
        };
        let operands = self.members.iter().flat_map(|&node| self.graph.nodes[node].operands());
        let mut steps = operands.map(|id| self.steps[id.index()]);
        let fits = stretch == 1 || steps.all(|step| step * stretch <= u32::MAX.into());
        (fits && links.iter().all(suits)).then_some((pace as u32, stretch as u32))
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
