//! Steps through a program.

use crate::{Action, Instruction, Phase, Place, Program, Span, Tile};

/// A kernel to run on one tile.
#[derive(Clone, Copy, Debug)]
pub struct Compute<'p> {
    /// An index into [`Program::ops`].
    pub op: u32,
    /// Its inputs.
    pub inputs: &'p [Place],
    /// Its outputs.
    pub outputs: &'p [Place],
    /// Its scratch.
    pub scratch: Place,
    /// The rows to work on.
    pub tile: Tile,
    /// The layer that it serves.
    pub layer: u32,
    /// The part of the step that it serves.
    pub phase: Phase,
}

/// One tile of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    /// An index into [`Program::transfers`].
    pub transfer: u32,
    /// The rows that move. A transfer's tiles are started in order.
    pub tile: Tile,
    /// The source.
    pub from: Span,
    /// The destination.
    pub to: Span,
    /// The layer that it serves.
    pub layer: u32,
}

/// Whatever carries out a program.
pub trait Machine {
    /// Why it stopped.
    type Error;

    /// Runs a kernel to its end.
    fn compute(&mut self, compute: Compute<'_>) -> Result<(), Self::Error>;

    /// Starts a copy, which may go on in the background.
    fn start(&mut self, request: Move) -> Result<(), Self::Error>;

    /// Returns once the first `tiles` tiles of a transfer have arrived.
    fn wait(&mut self, transfer: u32, tiles: u32) -> Result<(), Self::Error>;
}

impl Program {
    /// Runs one batch of `rows` on a machine. Nothing is allocated.
    ///
    /// # Panics
    /// If `rows` is not between 1 and the program's batch, or an index is outside its table.
    pub fn run<M: Machine>(&self, rows: u32, machine: &mut M) -> Result<(), M::Error> {
        assert!((1..=self.batch).contains(&rows), "{rows} rows in a batch of {}", self.batch);
        let mut code = &self.code[..];
        while let [instruction, rest @ ..] = code {
            code = rest;
            let Action::Loop { tile_rows, len } = instruction.action else {
                self.step(instruction, Tile::ONLY, rows, machine)?;
                continue;
            };
            let body;
            (body, code) = rest.split_at(len as usize);
            for tile in (0..rows).map_while(|index| Tile::nth(index, tile_rows, rows)) {
                body.iter().try_for_each(|inner| self.step(inner, tile, rows, machine))?;
            }
        }
        Ok(())
    }

    fn step<M: Machine>(
        &self,
        instruction: &Instruction,
        tile: Tile,
        rows: u32,
        machine: &mut M,
    ) -> Result<(), M::Error> {
        let Instruction { action, layer, phase } = *instruction;
        match action {
            Action::Loop { .. } => panic!("loops do not nest"),
            Action::Compute { op, places, inputs, outputs } => {
                let (inputs, rest) = self.places[places as usize..].split_at(inputs.into());
                let (outputs, rest) = rest.split_at(outputs.into());
                machine.compute(Compute {
                    op,
                    inputs,
                    outputs,
                    scratch: rest[0],
                    tile,
                    layer,
                    phase,
                })
            }
            Action::Start { transfer, ahead, count } => {
                let (route, first) = (&self.transfers[transfer as usize], tile.index + ahead);
                let tiles =
                    (first..first + count).map_while(|i| Tile::nth(i, route.tile_rows, rows));
                for tile in tiles {
                    let (from, to) = (route.from.span(tile), route.to.span(tile));
                    machine.start(Move { transfer, tile, from, to, layer })?;
                }
                Ok(())
            }
            Action::Wait { transfer, before } => {
                let all = rows.div_ceil(self.transfers[transfer as usize].tile_rows);
                machine.wait(transfer, tile.index.saturating_add_signed(before).min(all))
            }
        }
    }
}
