//! Nothing is allocated during a step, on any thread. This is the only test in its process.

#![expect(unsafe_code, reason = "counting allocations takes an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use tightfit::{Data, Event, Existing, Memory, Model, Optimizer, Resources, Training};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn steps_do_not_allocate() {
    let demo = Path::new(env!("CARGO_MANIFEST_DIR")).join("demo");
    let out = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for (memory, accumulate) in [(Memory::Available, 1), (Memory::Minimum, 2)] {
        let (mut training, mut resources) = (Training::default(), Resources::default());
        (training.out, training.existing) = (out.path().into(), Existing::Overwrite);
        (training.batch, training.accumulate, training.steps) = (6, accumulate, Some(4));
        (training.optimizer, training.clip_norm, training.flip) =
            (Optimizer::Adam, Some(1.0), true);
        (resources.memory, resources.threads) = (memory, Some(3));

        let mut counts = Vec::with_capacity(8);
        let (model, data) = (Model::new(demo.join("model.onnx")), Data::file(&demo));
        tightfit::train(&model, data, None, &training, &resources, &mut |event| {
            if matches!(event, Event::Start { .. } | Event::Step { .. }) {
                counts.push(ALLOCATIONS.load(Ordering::Relaxed));
            }
            ControlFlow::Continue(())
        })
        .unwrap();
        assert!(counts[0] > 0);
        assert_eq!(counts, [counts[0]; 5], "{memory:?}");
    }
}
