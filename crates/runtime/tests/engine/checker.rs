//! The checker must notice when a good plan is spoiled.

use tightfit_planner::{Job, Plan, check};
use tightfit_program::{Action, Addressing, Band, Phase, Program, Share, Space, Transfer};

use crate::harness::UNLIMITED;
use crate::networks::Network;

/// Spoils a good plan at each index in turn. Every change must be caught.
fn catches_all_in(job: &Job, plan: &Plan, spoil: impl Fn(&mut Program, usize) -> Option<()>) {
    check(job, plan).unwrap();
    let mut tried = 0;
    for index in 0..plan.programs[0].places.len() {
        let mut spoiled = plan.clone();
        if spoil(&mut spoiled.programs[0], index).is_some() {
            tried += 1;
            assert!(check(job, &spoiled).is_err(), "the change at {index} passes");
        }
    }
    assert!(tried > 0);
}

/// In a plan that swaps and recomputes.
fn catches_all(spoil: impl Fn(&mut Program, usize) -> Option<()>) {
    let network = Network::random(0);
    let job = Job { batch: 16, lookahead: Some(1), ..network.job() };
    catches_all_in(&job, &job.plan(job.plan(UNLIMITED).bytes() / 4), spoil);
}

/// In a plan that runs chains of nodes in bands of lines.
fn catches_all_in_bands(spoil: impl Fn(&mut Program, usize) -> Option<()>) {
    let network = Network::random(10);
    let job = Job { batch: 2, finest_piece: 1 << 10, ..network.job() };
    catches_all_in(&job, &job.plan(job.smallest().bytes() * 5 / 4), spoil);
}

/// Takes one off the margin before each piece, if there is one.
fn narrow(band: &mut Band) -> Option<()> {
    band.margins[0] = band.margins[0].checked_sub(1)?;
    Some(())
}

const NOTHING: Action = Action::Start { transfer: 0, ahead: 0, count: 0 };

#[test]
fn a_missing_computation() {
    catches_all(|program, index| {
        let action = &mut program.code.get_mut(index)?.action;
        matches!(action, Action::Compute { .. }).then(|| *action = NOTHING)
    });
}

#[test]
fn a_read_that_does_not_wait_for_its_load() {
    catches_all(|program, index| {
        let action = &mut program.code.get_mut(index)?.action;
        let Action::Wait { transfer, before } = action else { return None };
        (program.transfers[*transfer as usize].to.space == Space::Host).then(|| *before -= 1)
    });
}

#[test]
fn a_slot_that_is_reused_under_its_store() {
    catches_all(|program, index| {
        let action = &mut program.code.get_mut(index)?.action;
        let Action::Wait { transfer, before } = *action else { return None };
        let route = program.transfers[transfer as usize];
        let in_slots = matches!(route.from.addressing, Addressing::Ring(_) | Addressing::Strips(_));
        (in_slots && before <= 0).then(|| *action = NOTHING)
    });
}

#[test]
fn an_operand_at_the_wrong_offset() {
    catches_all(|program, index| {
        let Action::Compute { places, .. } = program.code.get(index)?.action else { return None };
        program.places[places as usize].offset += 4;
        Some(())
    });
}

#[test]
fn a_transfer_from_the_wrong_place() {
    catches_all(|program, index| {
        program.transfers.get_mut(index).map(|route| route.from.offset += 4)
    });
}

#[test]
fn an_update_that_runs_twice() {
    catches_all(|program, index| {
        let update =
            *program.code.get(index).filter(|instruction| instruction.phase == Phase::Update)?;
        let Action::Compute { op, .. } = update.action else { return None };
        let in_place = format!("{:?}", program.ops[op as usize]).contains("Previous");
        in_place.then(|| program.code.insert(index, update))
    });
}

#[test]
fn an_arena_that_is_too_small() {
    catches_all(|program, index| (index == 0).then(|| program.spaces[0].1 -= 8192));
}

#[test]
fn an_operand_whose_halo_is_too_narrow() {
    catches_all_in_bands(|program, index| narrow(program.places[index].band.as_mut()?));
}

#[test]
fn a_load_without_its_halo() {
    catches_all_in_bands(|program, index| {
        // Loads are rounded out to pages, so one float less would do no harm.
        let Transfer { from, to, .. } = program.transfers.get_mut(index)?;
        let band = to.band.filter(|band| band.margins[0] > 0)?;
        from.band = Some(Band { margins: [0, band.margins[1]], ..band });
        to.band = from.band;
        Some(())
    });
}

#[test]
fn a_share_that_leaves_out_some_of_a_halo() {
    catches_all_in_bands(|program, index| narrow(&mut program.shares.get_mut(index)?.band));
}

#[test]
fn a_share_that_moves_on_too_fast() {
    catches_all_in_bands(|program, index| {
        let Share { band, units, .. } = program.shares.get_mut(index)?;
        (band.step.get() < *units).then(|| band.step = band.step.saturating_add(1))
    });
}

#[test]
fn a_share_that_stops_short() {
    catches_all_in_bands(|program, index| program.shares.get_mut(index).map(|s| s.units -= 1));
}
