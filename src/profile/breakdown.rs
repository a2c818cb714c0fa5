//! Sums the clocks of ops by layer, phase and kind of kernel.

use tightfit_graph::{self as graph, Graph, Node};

use super::timing::Timing;
use super::{Cost, KernelProfile, LayerProfile, Phase, PhaseProfile, kernels};

/// A bound on a node's [`Site`], its entries, their part of the report, and a row of text.
const BYTES_BY_NODE: usize = 768;

/// What the ops of a job's programs stand for, which are the nodes of its graphs.
pub(super) struct Sites {
    /// The name and operator of each layer of each graph.
    layers: Vec<[String; 2]>,
    programs: Vec<Vec<Site>>,
}

struct Site {
    layer: usize,
    phase: Phase,
    kernel: &'static str,
    row_flops: f64,
}

/// One op in one phase of an iteration.
struct Entry {
    layer: usize,
    phase: Phase,
    kernel: &'static str,
    calls: u64,
    seconds: f64,
    flops: f64,
}

impl Sites {
    pub(super) fn new(graphs: &[Graph]) -> Self {
        let (mut layers, mut programs) = (Vec::new(), Vec::new());
        for graph in graphs {
            let site = |node: &Node| Site {
                layer: layers.len() + node.layer as usize,
                phase: match node.phase {
                    graph::Phase::Forward => Phase::Forward,
                    graph::Phase::Backward => Phase::Backward,
                    graph::Phase::Update => Phase::Update,
                },
                kernel: kernels::kind(&node.op),
                row_flops: kernels::nominal_flops(&node.op),
            };
            programs.push(graph.nodes.iter().map(site).collect());
            layers.extend(graph.layers.iter().map(|l| [l.name.clone(), l.kind.clone()]));
        }
        Self { layers, programs }
    }

    pub(super) fn count(&self) -> usize {
        self.programs.iter().map(Vec::len).sum()
    }

    /// A bound on these, and on the report that is made of them.
    pub(super) fn heap_bytes(&self) -> u64 {
        let names = self.layers.as_flattened().iter().map(|name| size_of::<String>() + name.len());
        (self.count() * BYTES_BY_NODE + 2 * names.sum::<usize>()) as u64
    }

    /// The arithmetic of an iteration that no budget changes.
    pub(super) fn needed_flops(&self, timing: &Timing) -> f64 {
        let needed = self.entries(timing).filter(|entry| entry.phase != Phase::Recompute);
        needed.map(|entry| entry.flops).sum()
    }

    pub(super) fn break_down(&self, timing: &Timing) -> (Vec<LayerProfile>, Vec<KernelProfile>) {
        let peak_gflops = timing.peak_gflops;
        let phase = |entries: &mut [Entry]| PhaseProfile {
            phase: entries[0].phase,
            cost: cost(entries, peak_gflops),
            kernels: by_kernel(entries, peak_gflops),
        };
        let layer = |entries: &mut [Entry]| {
            let [name, kind] = self.layers[entries[0].layer].clone();
            let phases = entries.chunk_by_mut(|a, b| a.phase == b.phase).map(phase);
            let phases = Box::from_iter(phases).into_vec();
            LayerProfile { name, kind, cost: cost(entries, peak_gflops), phases }
        };
        let mut entries: Vec<Entry> = self.entries(timing).collect();
        entries.sort_unstable_by_key(|entry| (entry.layer, entry.phase));
        let layers = entries.chunk_by_mut(|a, b| a.layer == b.layer).map(layer).collect();
        (layers, by_kernel(&mut entries, peak_gflops))
    }

    fn entries<'a>(&'a self, timing: &'a Timing) -> impl Iterator<Item = Entry> + 'a {
        let ops = self.programs.iter().enumerate().flat_map(|(program, sites)| {
            sites.iter().enumerate().map(move |(op, site)| (program, op, site))
        });
        let entries = ops.flat_map(move |(program, op, site)| {
            [(0, site.phase), (1, Phase::Recompute)].map(|(turn, phase)| {
                let (calls, rows) = timing.calls_and_rows(|clocks| clocks.ops[program][op][turn]);
                let seconds = timing.typical(|clocks| clocks.ops[program][op][turn].time);
                let Site { layer, kernel, row_flops, .. } = *site;
                Entry { layer, phase, kernel, calls, seconds, flops: rows * row_flops }
            })
        });
        entries.filter(|entry| entry.calls > 0)
    }
}

fn cost(entries: &[Entry], peak_gflops: f64) -> Cost {
    let sum = |part: fn(&Entry) -> f64| entries.iter().map(part).sum();
    Cost::new(sum(|entry| entry.seconds), sum(|entry| entry.flops), peak_gflops)
}

fn by_kernel(entries: &mut [Entry], peak_gflops: f64) -> Vec<KernelProfile> {
    entries.sort_unstable_by_key(|entry| entry.kernel);
    let kernel = |entries: &[Entry]| KernelProfile {
        kernel: entries[0].kernel,
        calls: entries.iter().map(|entry| entry.calls).sum(),
        cost: cost(entries, peak_gflops),
    };
    let mut kernels: Box<[_]> = entries.chunk_by(|a, b| a.kernel == b.kernel).map(kernel).collect();
    kernels.sort_unstable_by(|a, b| b.cost.seconds.total_cmp(&a.cost.seconds));
    kernels.into_vec()
}
