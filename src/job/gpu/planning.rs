//! Fitting a part in a GPU's memory.

use tightfit_gpu::{DeviceMemory, Kind};
use tightfit_graph::{Init, States};
use tightfit_planner::{Device, Job, Plan};
use tightfit_program::{Compute, Machine, Move, Place, Program};

use super::{GpuVenue, Hosting};
use crate::job::{Assignment, UNLIMITED, too_small};
use crate::{Error, Memory, Result, Size};

/// The planner keeps a tile within the caches of its workers. With this many, tiles are large
/// enough to fill a GPU.
const WORKERS: usize = 64;
/// Multiply-adds a second that are assumed of a card, and of any other GPU. Plans depend on them
/// only through what is recomputed rather than moved.
const DISCRETE_WORK: f64 = 2e12;
const INTEGRATED_WORK: f64 = 2e11;
/// What is assumed of the way to host memory, with its checksums: bytes a second, and the seconds
/// that each transfer takes besides.
const LINK: (f64, f64) = (4e9, 30e-6);

impl GpuVenue {
    pub(super) fn device_memory(&self, part: &Assignment) -> DeviceMemory {
        let ops = part.job.graphs.iter().flat_map(|graph| &graph.nodes).map(|node| &node.op);
        DeviceMemory::new(&self.adapter, self.is_shared, self.chunk, ops)
    }

    pub(super) fn budget(&self, part: &Assignment) -> u64 {
        match self.settings.device.maximum {
            Memory::Bytes(bytes) => bytes.min(UNLIMITED),
            Memory::Minimum => crate::job::Venue::minimum(self, part),
            Memory::Available => self.free_bytes,
        }
    }

    /// It may spill even with no disk, unless the host is to take nothing.
    pub(super) fn smallest(&self, part: &Assignment) -> Plan {
        let swap = part.job.swap || self.settings.host.maximum != Memory::Bytes(0);
        Job { swap, ..self.job(part) }.smallest()
    }

    /// The first of three plans that fits in `budget` on the device and in `room` on the host.
    pub(super) fn plan(
        &self,
        part: &Assignment,
        budget: u64,
        room: u64,
    ) -> Result<(Plan, Hosting)> {
        let (job, device) = (self.job(part), self.device_memory(part));
        let reserved = |plan: &Plan| device.reserved(self.with_least_caches(part, plan.bytes()));
        let arena = self.arena_beside_caches(part, device.arena_within(budget));
        let attempt = |job: Job| Some(job.plan(arena)).filter(|plan| reserved(plan) <= budget);
        let host = |plan: Plan, has_file| {
            self.check_chunks(part, &plan)?;
            let peak = reserved(&plan);
            let room = self.joint_bytes.map_or(room, |joint| room.min(joint.saturating_sub(peak)));
            self.host(&plan, room, has_file).map(|hosting| (plan, hosting))
        };

        // Best is that all which leaves the device stays in host memory, even weights with a file.
        let (read_bytes_per_second, latency_seconds) = LINK;
        let write_bytes_per_second = read_bytes_per_second;
        let link =
            Device { read_bytes_per_second, write_bytes_per_second, latency_seconds, ..job.device };
        let in_memory =
            Job { swap: true, device: link, write_limit: None, spares_disk: false, ..job };
        if let Some(plan) = attempt(Job { states: &without_files(job.states), ..in_memory }) {
            let (plan, hosting) = host(plan, true)?;
            if hosting.file_bytes == 0 {
                return Ok((plan, hosting));
            }
        }
        if let Some(plan) = attempt(job) {
            return host(plan, job.swap);
        }
        // With no disk, the host's budget must find the room.
        let may_spill = !job.swap && self.settings.host.maximum != Memory::Bytes(0);
        if let Some(plan) =
            may_spill.then(|| attempt(Job { device: job.device, ..in_memory })).flatten()
        {
            return host(plan, false);
        }
        let smallest = self.smallest(part);
        let flag = match self.settings.device.maximum {
            Memory::Available => "the GPU's free memory of",
            _ => "--device-memory",
        };
        Err(too_small(part, &smallest, flag, budget, reserved(&smallest)))
    }

    /// With the speeds of the host's disk.
    fn job<'a>(&self, part: &Assignment<'a>) -> Job<'a> {
        let work = match self.adapter.kind {
            Kind::Discrete => DISCRETE_WORK,
            Kind::Integrated | Kind::Other | Kind::Software => INTEGRATED_WORK,
        };
        Job {
            threads: WORKERS,
            device: Device { work_per_second: work / WORKERS as f64, ..part.job.device },
            scratch: tightfit_gpu::scratch,
            has_caches: false,
            chunk: self.chunk,
            ..part.job
        }
    }

    /// Refuses a plan with a tensor that could not be cut to the size of a chunk.
    fn check_chunks(&self, part: &Assignment, plan: &Plan) -> Result<()> {
        let check = |program: &Program| program.run(program.batch, &mut Chunks(self.chunk));
        plan.programs.iter().zip(part.job.graphs).try_for_each(|(program, graph)| {
            let Err(layer) = check(program) else { return Ok(()) };
            let (layer, chunk) = (&graph.layers[layer as usize], Size(self.chunk));
            let remedy = match self.chunk < self.adapter.largest_chunk() {
                true => "raise device_chunk",
                false => "the GPU has no larger buffers, so pass --device cpu",
            };
            Err(Error::bad(format!(
                "layer '{}' ({}) has a tensor that cannot be cut into chunks of {chunk}; {remedy}",
                layer.name, layer.kind
            )))
        })
    }
}

/// States that the planner cannot read again from the model's files.
fn without_files(states: &States) -> States {
    let mut unfiled = states.clone();
    for (id, _) in states.iter().filter(|(_, state)| matches!(state.init, Init::Stored { .. })) {
        unfiled[id].init = Init::Fill(0.0);
    }
    unfiled
}

/// Stops at the layer of the first operand that is not inside one chunk of this size.
struct Chunks(u64);

impl Machine for Chunks {
    type Error = u32;

    fn compute(&mut self, compute: Compute<'_>) -> std::result::Result<(), u32> {
        let is_inside = |place: &Place| {
            let span = place.span(compute.tile);
            span.start % self.0 + span.bytes() <= self.0
        };
        let mut places = compute.inputs.iter().chain(compute.outputs).chain([&compute.scratch]);
        places.all(is_inside).then_some(()).ok_or(compute.layer)
    }

    fn start(&mut self, _: Move) -> std::result::Result<(), u32> {
        Ok(())
    }

    fn wait(&mut self, _: u32, _: u32) -> std::result::Result<(), u32> {
        Ok(())
    }
}
