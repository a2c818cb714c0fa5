//! Steps through a program.

use tightfit_kernels::Piece;

use crate::{Action, Instruction, Phase, Place, Program, Share, Space, Span, Tile, Transfer};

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
    /// How its work is shared out, in a loop over pieces.
    pub share: Option<Share>,
    /// The layer that it serves.
    pub layer: u32,
    /// The part of the step that it serves.
    pub phase: Phase,
}

impl Compute<'_> {
    /// The part of the op's work to do, unless that is all.
    pub fn piece(&self) -> Option<Piece> {
        self.share.map(|Share { axis, units, band }| {
            let units = band.range(self.tile.piece, units.into());
            Piece { axis, units: units.start as usize..units.end as usize }
        })
    }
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
            let Action::Loop { tiling, len } = instruction.action else {
                self.step(instruction, Turn { tile: Tile::ONLY, pieces: 1, rows }, machine)?;
                continue;
            };
            let body;
            (body, code) = rest.split_at(len as usize);
            for tile in (0..).map_while(|index| tiling.tile(index, rows)) {
                let turn = Turn { tile, pieces: tiling.pieces, rows };
                body.iter().try_for_each(|inner| self.step(inner, turn, machine))?;
            }
        }
        Ok(())
    }

    fn step<M: Machine>(
        &self,
        instruction: &Instruction,
        turn: Turn,
        machine: &mut M,
    ) -> Result<(), M::Error> {
        let Instruction { action, layer, phase } = *instruction;
        match action {
            Action::Loop { .. } => panic!("loops do not nest"),
            Action::Compute { op, places, inputs, outputs, batched, share } => {
                let (inputs, rest) = self.places[places as usize..].split_at(inputs.into());
                let (outputs, rest) = rest.split_at(outputs.into());
                let tile = if batched { turn.tile } else { Tile { rows: 1, ..turn.tile } };
                let (scratch, share) = (rest[0], share.map(|index| self.shares[index as usize]));
                let compute = Compute { op, inputs, outputs, scratch, tile, share, layer, phase };
                // The last pieces of a loop may lie beyond a smaller op's work.
                if compute.piece().is_some_and(|piece| piece.units.is_empty()) {
                    return Ok(());
                }
                machine.compute(compute)
            }
            Action::Start { transfer, ahead, count } => {
                let route = &self.transfers[transfer as usize];
                let first = turn.index_in(route) + ahead;
                let indices = first..first + if turn.starts(route) { count } else { 0 };
                for tile in indices.map_while(|index| route.tiling.tile(index, turn.rows)) {
                    let (from, to) = (route.from.span(tile), route.to.span(tile));
                    machine.start(Move { transfer, tile, from, to, layer })?;
                }
                Ok(())
            }
            Action::Wait { transfer, before } => {
                let route = &self.transfers[transfer as usize];
                let tiles = turn.index_in(route).saturating_add_signed(before);
                machine.wait(transfer, tiles.min(route.tiling.count(turn.rows)))
            }
        }
    }
}

/// Where a run is.
#[derive(Clone, Copy)]
struct Turn {
    tile: Tile,
    /// Of the current loop.
    pieces: u32,
    /// Of the batch.
    rows: u32,
}

impl Turn {
    /// The current tile, as a transfer counts them.
    fn index_in(self, route: &Transfer) -> u32 {
        if route.tiling.pieces > 1 { self.tile.index } else { self.tile.group }
    }

    fn starts(self, route: &Transfer) -> bool {
        let edge = if route.to.space == Space::Host { 0 } else { self.pieces - 1 };
        route.tiling.pieces > 1 || self.tile.piece == edge
    }
}
