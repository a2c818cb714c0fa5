//! Addresses for a schedule, in the arena and in the swap file.
//!
//! Each space starts with the homes of states, which all programs of a job share.

use tightfit_graph::{Origin, StateId, ValueId};
use tightfit_program::{Addressing, Place, Space};

use crate::pack::{Packing, pack, pack_in_chunks, within_chunk};
use crate::problem::{PAGE, Problem};
use crate::schedule::{Buffer, Holding, Schedule, Scratch, resident_size};

/// Where each state is between runs, and the bytes of the arena and the swap file that this takes.
pub(crate) fn homes(problem: &Problem, on_disk: &[bool]) -> (Vec<Place>, [u64; 2]) {
    let (mut host, mut disk) = (0, 0);
    let home = |(id, _): (StateId, _)| {
        let bytes = problem.state_bytes(id);
        let (space, end, size) = match on_disk[id.index()] {
            true if problem.rereadable[id.index()] => {
                return Place::shared(Space::Model, problem.model_offsets[id.index()], bytes);
            }
            true => (Space::Disk, &mut disk, bytes.next_multiple_of(PAGE)),
            false => {
                let size = resident_size(problem, id);
                host = within_chunk(host, size, problem.job.chunk);
                (Space::Host, &mut host, size)
            }
        };
        *end += size;
        Place::shared(space, *end - size, bytes)
    };
    (problem.job.states.iter().map(home).collect(), [host, disk])
}

pub(crate) struct Layout<'a> {
    schedule: &'a Schedule<'a>,
    pub homes: Vec<Place>,
    /// As [`Schedule::buffers`] lists them.
    pub host: Packing,
    /// By value.
    pub disk: Packing,
}

impl<'a> Layout<'a> {
    /// Stops looking for a tighter arena once it has one within `goal`.
    pub(crate) fn new(schedule: &'a Schedule<'a>, on_disk: &[bool], goal: u64) -> Self {
        let (homes, [host_homes, disk_homes]) = homes(schedule.problem, on_disk);
        let buffers = schedule.buffers();
        let host = pack_in_chunks(&buffers, host_homes, goal, schedule.problem.job.chunk);

        let extent = |id: ValueId| {
            let first = schedule.stays_of(id).last()?.first() as usize;
            let last = schedule.stays_of(id).find(|stay| stay.is_loaded())?.first() as usize;
            let bytes = schedule.problem.whole_bytes(id).next_multiple_of(PAGE);
            schedule.is_swapped(id).then_some(Buffer { first, last, bytes, alignment: PAGE })
        };
        let values = (0..schedule.latest.len() as u32).map(ValueId);
        let extents: Vec<Buffer> = values.map(|id| extent(id).unwrap_or(Buffer::NOTHING)).collect();
        Self { schedule, homes, host, disk: pack(&extents, disk_homes, u64::MAX) }
    }

    /// Where a stay is in the arena, without regard to which band a turn uses.
    pub(crate) fn in_memory(&self, index: usize) -> Place {
        let stay = &self.schedule.stays[index];
        let home = self.schedule.problem.graph.state(stay.value).map(|id| self.homes[id.index()]);
        if let Some(home) = home.filter(|home| home.space == Space::Host) {
            return home;
        }
        let offset = self.host.offsets[self.schedule.owner(index)];
        let place = self.whole(stay.value, Space::Host, offset);
        match stay.holding {
            Holding::Whole | Holding::Inherited(_) => place,
            Holding::Ring(slots) => Place { addressing: Addressing::Ring(slots), ..place },
            Holding::Strips(slots, band) => Place {
                offset: offset + 4 * u64::from(band.margins[0]),
                addressing: Addressing::Strips(slots),
                ..place
            },
        }
    }

    pub(crate) fn scratch(&self, call: usize, stage: u32) -> Place {
        let schedule = self.schedule;
        let (buffer, bytes) = match schedule.scratch_of(call, stage) {
            Scratch::Common => (schedule.calls.len(), schedule.problem.common_scratch),
            Scratch::Own | Scratch::Carried => (call, schedule.scratch_bytes(call)),
        };
        Place::shared(Space::Host, self.host.offsets[schedule.stays.len() + buffer], bytes)
    }

    /// Where a value is loaded from.
    pub(crate) fn source(&self, id: ValueId) -> Place {
        match self.schedule.problem.graph.value(id).origin {
            Origin::Input(column) => self.whole(id, Space::Input(column as u16), 0),
            Origin::State(state) => self.homes[state.index()],
            Origin::Computed => self.whole(id, Space::Disk, self.disk.offsets[id.index()]),
            Origin::Received { offset, .. } => self.whole(id, Space::Exchange, offset),
        }
    }

    /// Where a value that is stored goes: to the results, the exchange and the swap file.
    pub(crate) fn destinations(&self, id: ValueId) -> impl Iterator<Item = Place> {
        let problem = self.schedule.problem;
        let result =
            problem.output_column(id).map(|column| self.whole(id, Space::Output(column), 0));
        let sent = problem.graph.sent_to(id).map(|offset| self.whole(id, Space::Exchange, offset));
        result
            .into_iter()
            .chain(sent)
            .chain(self.schedule.goes_to_swap(id).then(|| self.source(id)))
    }

    fn whole(&self, id: ValueId, space: Space, offset: u64) -> Place {
        let problem = self.schedule.problem;
        let addressing =
            if problem.is_batched(id) { Addressing::Batch } else { Addressing::Shared };
        Place { space, offset, bytes: problem.row_bytes(id), addressing, band: None }
    }
}
