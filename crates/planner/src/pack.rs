//! Gives buffers offsets so that no two that are alive together overlap.

use std::cmp::Reverse;

use crate::schedule::Buffer;

/// How often the buffers that stick out are moved to the front of the order.
const ROUNDS: usize = 6;
/// That is done less often for many buffers: at most this many are placed again.
const MAX_REPLACEMENTS: usize = 12_000;

pub(crate) struct Packing {
    pub offsets: Vec<u64>,
    /// The end of the highest buffer.
    pub height: u64,
}

/// The lowest of several first-fit packings from `base` up, or the first that is within `goal`.
pub(crate) fn pack(buffers: &[Buffer], base: u64, goal: u64) -> Packing {
    type Key = fn(&Buffer) -> (u64, u64);
    let keys: [Key; 3] = [
        |buffer| (buffer.bytes, lifetime(buffer)),
        |buffer| (buffer.bytes.saturating_mul(lifetime(buffer)), 0),
        |buffer| (lifetime(buffer), buffer.bytes),
    ];
    let mut orders = keys.map(|key| {
        let mut order: Vec<usize> = (0..buffers.len()).filter(|&i| buffers[i].bytes > 0).collect();
        order.sort_by_key(|&index| Reverse(key(&buffers[index])));
        order
    });
    let mut best = Packing { offsets: Vec::new(), height: u64::MAX };
    let turns = orders.len() + (MAX_REPLACEMENTS / buffers.len().max(1)).min(ROUNDS * orders.len());
    for turn in 0..turns {
        let order = &mut orders[turn % keys.len()];
        let packing = first_fit(buffers, order, base);
        let limit = goal.max(packing.height - (packing.height - base) / 16);
        order.sort_by_key(|&index| packing.offsets[index] + buffers[index].bytes <= limit);
        if packing.height < best.height {
            best = packing;
        }
        if best.height <= goal {
            break;
        }
    }
    best
}

fn lifetime(buffer: &Buffer) -> u64 {
    (buffer.last - buffer.first + 1) as u64
}

fn first_fit(buffers: &[Buffer], order: &[usize], base: u64) -> Packing {
    // Placed buffers are filed under each window of time that they touch, to find neighbours fast.
    const WINDOW: usize = 64;
    let windows = |buffer: &Buffer| buffer.first / WINDOW..=buffer.last / WINDOW;
    let end = buffers.iter().map(|buffer| buffer.last).max().unwrap_or(0);
    let mut placed: Vec<Vec<u32>> = vec![Vec::new(); end / WINDOW + 1];
    let mut packing = Packing { offsets: vec![base; buffers.len()], height: base };
    let mut taken = Vec::new();
    for &index in order {
        let buffer = &buffers[index];
        taken.clear();
        for window in windows(buffer) {
            for other in placed[window].iter().map(|&other| other as usize) {
                let meet = buffers[other].first.max(buffer.first);
                if meet / WINDOW == window && meet <= buffers[other].last.min(buffer.last) {
                    taken.push((packing.offsets[other], buffers[other].bytes));
                }
            }
            placed[window].push(index as u32);
        }
        taken.sort_unstable_by_key(|&(start, _)| start);
        let mut offset = base.next_multiple_of(buffer.alignment);
        for &(start, bytes) in &taken {
            if offset + buffer.bytes <= start {
                break;
            }
            offset = offset.max((start + bytes).next_multiple_of(buffer.alignment));
        }
        packing.offsets[index] = offset;
        packing.height = packing.height.max(offset + buffer.bytes);
    }
    packing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_buffers_never_overlap_and_are_aligned() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let buffer = |_| {
                let first = rng.usize(0..300);
                let (bytes, alignment) = (rng.u64(1..9000), [64, 4096][rng.usize(0..2)]);
                Buffer { first, last: first + rng.usize(0..150), bytes, alignment }
            };
            let buffers: Vec<Buffer> = (0..120).map(buffer).collect();
            let Packing { offsets, height } = pack(&buffers, 128, 0);
            for (i, a) in buffers.iter().enumerate() {
                assert!(offsets[i] >= 128 && offsets[i] + a.bytes <= height);
                assert_eq!(offsets[i] % a.alignment, 0);
                for (j, b) in buffers[..i].iter().enumerate() {
                    let together = a.first <= b.last && b.first <= a.last;
                    let apart =
                        offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i];
                    assert!(!together || apart);
                }
            }
        }
    }

    #[test]
    fn a_chain_takes_the_room_of_two_links() {
        let link = |first| Buffer { first, last: first + 1, bytes: 640, alignment: 64 };
        assert_eq!(pack(&(0..200).map(link).collect::<Vec<_>>(), 0, 0).height, 1280);
    }
}
