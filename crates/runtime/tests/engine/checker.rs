//! The checker must notice when a good plan is spoiled.

use tightfit_planner::{Job, check};
use tightfit_program::{Action, Addressing, Phase, Program, Space};

use crate::harness::UNLIMITED;
use crate::networks::Network;

/// Spoils a swapping, recomputing plan at each index in turn, and counts the catches and the tries.
fn catches(spoil: impl Fn(&mut Program, usize) -> Option<()>) -> (usize, usize) {
    let network = Network::random(0);
    let job = Job { batch: 16, lookahead: Some(1), ..network.job() };
    let plan = job.plan(job.plan(UNLIMITED).bytes() / 4);
    check(&job, &plan).unwrap();
    let (mut caught, mut tried) = (0, 0);
    for index in 0..plan.programs[0].places.len() {
        let mut spoiled = plan.clone();
        if spoil(&mut spoiled.programs[0], index).is_some() {
            tried += 1;
            caught += usize::from(check(&job, &spoiled).is_err());
        }
    }
    assert!(tried > 0);
    (caught, tried)
}

fn catches_all(spoil: impl Fn(&mut Program, usize) -> Option<()>) {
    let (caught, tried) = catches(spoil);
    assert_eq!(caught, tried);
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
