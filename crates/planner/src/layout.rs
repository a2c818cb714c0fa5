//! Addresses for a schedule, in the arena and in the swap file.
//!
//! Each space starts with the homes of states, which all programs of a job share.

use tightfit_graph::{Origin, StateId, ValueId};
use tightfit_program::{Addressing, Place, Space};

use crate::pack::{Packing, pack};
use crate::problem::{LINE, PAGE, Problem};
use crate::schedule::{Buffer, Schedule, Stay, resident_size};

/// Where each state is between runs, and the bytes of the swap file that this takes.
pub(crate) fn homes(problem: &Problem, on_disk: &[bool]) -> (Vec<Place>, u64) {
    let (mut host, mut disk, mut model) = (0, 0, 0);
    let home = |(id, _): (StateId, _)| {
        let bytes = problem.state_bytes(id);
        let (space, end, size) = match on_disk[id.index()] {
            true if problem.frozen[id.index()] => (Space::Model, &mut model, bytes),
            true => (Space::Disk, &mut disk, bytes.next_multiple_of(PAGE)),
            false => (Space::Host, &mut host, resident_size(problem, id)),
        };
        *end += size;
        Place::shared(space, *end - size, bytes)
    };
    (problem.job.states.iter().map(home).collect(), disk)
}

pub(crate) struct Layout<'a> {
    schedule: &'a Schedule<'a>,
    homes: Vec<Place>,
    /// The buffers of the stays, then the scratch of the calls.
    pub host: Packing,
    /// By value.
    pub disk: Packing,
}

impl<'a> Layout<'a> {
    /// Stops looking for a tighter arena once it has one within `goal`.
    pub(crate) fn new(schedule: &'a Schedule<'a>, on_disk: &[bool], goal: u64) -> Self {
        const NOTHING: Buffer = Buffer { first: 0, last: 0, bytes: 0, alignment: LINE };
        let stays = schedule.stays.iter().map(|stay| schedule.buffer(stay).unwrap_or(NOTHING));
        let scratch = (0..schedule.calls.len()).map(|call| schedule.scratch(call));
        let host = pack(&stays.chain(scratch).collect::<Vec<_>>(), schedule.resident_bytes, goal);

        let (homes, disk_homes) = homes(schedule.problem, on_disk);
        let extent = |id: ValueId| {
            let first = schedule.stays_of(id).last()?.first() as usize;
            let last = schedule.stays_of(id).find(|stay| stay.is_loaded())?.first() as usize;
            let bytes = schedule.problem.whole_bytes(id).next_multiple_of(PAGE);
            schedule.is_swapped(id).then_some(Buffer { first, last, bytes, alignment: PAGE })
        };
        let values = (0..schedule.latest.len() as u32).map(ValueId);
        let extents: Vec<Buffer> = values.map(|id| extent(id).unwrap_or(NOTHING)).collect();
        Self { schedule, homes, host, disk: pack(&extents, disk_homes, u64::MAX) }
    }

    /// Where a stay is in the arena.
    pub(crate) fn in_memory(&self, index: usize) -> Place {
        let stay: &Stay = &self.schedule.stays[index];
        let state = self.schedule.problem.graph.state(stay.value);
        if let Some(home) =
            state.map(|id| self.homes[id.index()]).filter(|home| home.space == Space::Host)
        {
            return home;
        }
        let place = self.whole(stay.value, Space::Host, self.host.offsets[index]);
        let ring =
            self.schedule.ring(stay).map(|(slots, stride)| Addressing::Ring { slots, stride });
        Place { addressing: ring.unwrap_or(place.addressing), ..place }
    }

    pub(crate) fn scratch(&self, call: usize) -> Place {
        let offset = self.host.offsets[self.schedule.stays.len() + call];
        Place::shared(Space::Host, offset, self.schedule.scratch(call).bytes)
    }

    /// Where a value is loaded from.
    pub(crate) fn source(&self, id: ValueId) -> Place {
        match self.schedule.problem.graph.value(id).origin {
            Origin::Input(column) => self.whole(id, Space::Input(column as u16), 0),
            Origin::State(state) => self.homes[state.index()],
            Origin::Computed => self.whole(id, Space::Disk, self.disk.offsets[id.index()]),
        }
    }

    /// Where a value that is stored goes: to the results, to the swap file, or both.
    pub(crate) fn destinations(&self, id: ValueId) -> impl Iterator<Item = Place> {
        let problem = self.schedule.problem;
        let result =
            problem.output_column(id).map(|column| self.whole(id, Space::Output(column), 0));
        let swapped = problem.graph.state(id).is_some() || self.schedule.is_swapped(id);
        result.into_iter().chain(swapped.then(|| self.source(id)))
    }

    fn whole(&self, id: ValueId, space: Space, offset: u64) -> Place {
        let problem = self.schedule.problem;
        let addressing =
            if problem.is_batched(id) { Addressing::Batch } else { Addressing::Shared };
        Place { space, offset, bytes: problem.row_bytes(id), addressing }
    }
}
