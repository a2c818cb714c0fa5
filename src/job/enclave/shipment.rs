//! The programs of one job, as a sealed model carries them.
//!
//! First come the planner's reports as JSON, which only the host reads, and then the signed manifest.

use tightfit_graph::{Graph, Origin};
use tightfit_kernels::Reach;
use tightfit_planner::{Job, Report};
use tightfit_program::{Action, Band, Place, Program, Share};
use tightfit_trusted::{Digest, Fault, Hasher, Manifest};

use super::draft::Draft;
use crate::job::Assignment;
use crate::seal::Seal;
use crate::{Error, Result};

/// Of all that a part's programs must agree on with the host's. Where weights come from is not.
pub(super) fn digest(job: &Job) -> Digest {
    let mut hasher = Hasher::default();
    hasher.value(&(job.batch, job.graphs.len(), job.states.iter().len()));
    for (_, state) in job.states.iter() {
        hasher.value(&(&state.name, &state.shape, state.role as u8));
    }
    for Graph { values, nodes, outputs, layers, hand_overs, sent } in job.graphs {
        hasher.value(&(values.len(), nodes.len(), outputs.len(), layers.len(), hand_overs));
        for value in values {
            let origin = match value.origin {
                Origin::Input(column) => (0, column as u64, 0),
                Origin::State(state) => (1, state.0.into(), 0),
                Origin::Computed => (2, 0, 0),
                Origin::Received { offset, round, .. } => (3, offset, round),
            };
            hasher.value(&(value.len, value.batched, origin));
        }
        for node in nodes {
            hasher.value(&(&node.op, node.layer, node.inputs.len(), node.outputs.len()));
            node.operands().for_each(|id| hasher.value(&id.0));
        }
        outputs.iter().for_each(|id| hasher.value(&id.0));
        sent.iter().for_each(|(id, offset)| hasher.value(&(id.0, offset)));
    }
    hasher.finish()
}

pub(super) fn pack(draft: &Draft, signed: &[u8]) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(&draft.reports).expect("reports are plain data");
    bytes.extend(signed);
    bytes
}

/// The plan that was sealed for a part, and its signed manifest. Only the enclave can verify that.
pub(super) fn unpack(seal: &Seal, part: &Assignment) -> Result<(Draft, Vec<u8>)> {
    let refused = |fault: Fault| {
        Error::from(tightfit_enclave::Error::from(fault)).in_file(&part.network.path)
    };
    let (job, digest) = (&part.job, digest(&part.job));
    let mut bytes = seal.manifest(&digest)?;
    let mut json = serde_json::Deserializer::from_slice(&bytes).into_iter::<Vec<Report>>();
    let reports = json.next().and_then(|reports| reports.ok()).unwrap_or_default();
    bytes.drain(..json.byte_offset());
    let manifest = Manifest::peek(&bytes).map_err(refused)?;

    let suits = |(report, graph): (&Report, &Graph)| {
        report.layers.len() == graph.layers.len() && report.fullest_layer < graph.layers.len()
    };
    let is_whole = manifest.job == digest
        && [manifest.programs.len(), reports.len()] == [job.graphs.len(); 2]
        && manifest.states.len() == job.states.iter().len()
        && reports.iter().zip(job.graphs).all(suits);
    let workers = job.threads.min(manifest.workers as usize).max(1);
    let mut programs = manifest.programs.iter().zip(job.graphs);
    let is_outdated = programs.any(|(program, graph)| !suits_kernels(program, graph, workers));
    match (is_whole, manifest.terms == seal.terms) {
        (true, true) if is_outdated => Err(Error::bad(format!(
            "the programs in {} were changed, or sealed by a version of tightfit whose kernels \
             have other needs; give its --key to plan them again",
            part.network.path.display()
        ))),
        (true, true) => Ok((Draft { manifest, reports }, bytes)),
        (true, false) => Err(refused(Fault::OtherTerms)),
        (false, _) => Err(refused(Fault::ChangedPrograms)),
    }
}

/// Whether a program gives each kernel the scratch and the bands that it needs in this version.
fn suits_kernels(program: &Program, graph: &Graph, workers: usize) -> bool {
    let suits = |action| {
        let Action::Compute { op, places, share, .. } = action else { return Some(true) };
        let node = graph.nodes.get(op as usize)?;
        let (kernel, operands) = (node.op.kernel(), node.operands().count());
        let places = program.places.get(places as usize..)?.get(..=operands)?;
        let has_scratch = places[operands].bytes >= 4 * kernel.scratch(workers) as u64;
        let Some(share) = share else { return Some(has_scratch) };
        let share = program.shares.get(share as usize)?;
        let division = kernel.division(share.axis)?;
        let reaches = division.inputs.iter().take(node.inputs.len()).chain(&division.outputs);
        let has_bands = places[..operands].iter().zip(reaches).all(|(p, &r)| is_band(p, share, r));
        Some(has_scratch && division.units == share.units as usize && has_bands)
    };
    program.code.iter().all(|instruction| suits(instruction.action) == Some(true))
}

/// Whether `place` moves over what the pieces of `share` reach of an operand.
fn is_band(place: &Place, share: &Share, reach: Reach) -> bool {
    match reach {
        Reach::Whole => place.band.is_none(),
        Reach::Band { pitch, margins } => Band::of_unit(pitch, margins)
            .is_some_and(|unit| place.band == Some(share.band.in_floats(unit))),
    }
}

#[cfg(test)]
mod tests {
    use tightfit_graph::{Builder, Sliding, States};

    use super::*;

    #[test]
    fn a_program_whose_pieces_lack_their_halo_does_not_suit() {
        let mut states = States::default();
        let mut builder = Builder::new(&mut states);
        let x = builder.input(0, &[1, 8, 200, 200]).unwrap();
        let y = builder.max_pool(&x, &[3, 3], &Sliding::even(2, 1, 1)).unwrap();
        builder.output(&y);
        let graphs = [builder.finish()];
        let mut program = Job::new(&graphs, &states, 1).smallest().programs.remove(0);
        assert!(suits_kernels(&program, &graphs[0], 1));

        let mut bands = program.places.iter_mut().filter_map(|place| place.band.as_mut());
        bands.rfind(|band| band.margins[1] > 0).unwrap().margins[1] -= 1;
        assert!(!suits_kernels(&program, &graphs[0], 1));
    }
}
