//! Max pooling and its gradient.
//!
//! Shaders count pixels through all images of the tile, as if they had whole operands, and subtract
//! where a piece's bands start. Each element of `dx` gathers from its windows in their order.

use std::ops::Range;

use tightfit_kernels::{MaxPool, PoolPass, Window};

use crate::{Call, Floats, Recorder, Shader, Source, library, splice};

/// The gradient finds the winners of about this many elements at a time.
const MOST_WINNERS: usize = 1 << 16;
/// It keeps no room for more rows than this.
const LIKELY_ROWS: usize = 8;

const SEARCH: usize = 0;
const ROUTE: usize = 1;
const CLEAR: usize = 2;

const GEOMETRY: [&str; 14] = [
    "input_height",
    "input_width",
    "output_height",
    "output_width",
    "kernel_height",
    "kernel_width",
    "stride_down",
    "stride_across",
    "dilation_down",
    "dilation_across",
    "padding_top",
    "padding_left",
    "channels",
    // Of the operand that is written: what comes before the first item.
    "first_item",
];

impl Shader for MaxPool {
    fn scratch(&self) -> usize {
        if self.pass == PoolPass::Gradient { windows_at_once(self) * self.channels } else { 0 }
    }

    fn longest_loop(&self) -> usize {
        let [height, width] = self.window.kernel;
        let Window { stride, dilation, output, .. } = self.window;
        let covering = |axis: usize, taps: usize| {
            output[axis].min((taps * dilation[axis]).div_ceil(stride[axis]))
        };
        (height * (width + 1)).max(covering(0, height) * (covering(1, width) + 1))
    }

    fn sources(&self) -> Vec<Source> {
        let source = |label| {
            let source = Source::of_items(label).words(GEOMETRY);
            source.code(library::ORDER).code(include_str!("window.wgsl"))
        };
        let search = source("max pool")
            .operands(["x", "y"])
            .words(["x_origin"])
            .code(include_str!("search.wgsl"));
        let route = source("max pool's gradient")
            .operands(["winners", "dy", "dx"])
            .words(["first_window", "end_window"])
            .flag("ARE_BYTES", self.pass == PoolPass::Route)
            .for_each(include_str!("route.wgsl"));
        let unpacked = |search: Source, numbers| {
            search.flag("GIVES_NUMBERS", numbers).for_each(include_str!("unpacked.wgsl"))
        };
        match self.pass {
            PoolPass::Forward => vec![unpacked(search, false)],
            PoolPass::Gradient => vec![unpacked(search, true), route, splice::source()],
            PoolPass::Winners(_) => {
                vec![library::with_gate(search).for_each(include_str!("winners.wgsl"))]
            }
            PoolPass::Route => vec![route],
        }
    }

    fn record(&self, call: &Call<'_>, recorder: &mut Recorder<'_, '_>) {
        let (division, operands) = (call.division(self), [call.inputs, call.outputs].concat());
        let input = |index: usize, len| call.given(division.map(|by| by.inputs[index]), len);
        let output = |len| call.given(division.map(|by| by.outputs[0]), len);
        let [x_len, y_len] = [self.window.input_pixels(), self.window.output_pixels()]
            .map(|pixels| pixels * self.channels);
        let windows = || {
            let dy = input(1, y_len);
            dy.start / self.channels..dy.end / self.channels
        };
        let mut run = |items: Range<usize>, own_words: &[usize]| {
            let words = geometry(self, items.start).chain(own_words.iter().copied());
            recorder.for_each(0, &operands, items.len(), words);
        };
        match self.pass {
            PoolPass::Forward => run(output(y_len), &[input(0, x_len).start]),
            PoolPass::Winners(gate) => {
                let words = [input(0, x_len).start].into_iter().chain(library::gate_words(gate));
                run(output(self.winners_len()), &words.collect::<Vec<_>>());
            }
            PoolPass::Route => run(output(x_len), &[windows().start, windows().end]),
            PoolPass::Gradient => {
                let bands = [input(0, x_len), windows(), output(x_len)];
                search_and_route(self, call, bands, recorder);
            }
        }
    }
}

/// Finds the winners of a run of windows in scratch, and adds to the lines that those reach.
fn search_and_route(
    op: &MaxPool,
    call: &Call<'_>,
    [x_band, windows, dx_band]: [Range<usize>; 3],
    recorder: &mut Recorder<'_, '_>,
) {
    let (&[x, dy], &[dx]) = (call.inputs, call.outputs) else { panic!("expected `[x, dy] -> dx`") };
    let (channels, at_once) = (op.channels, windows_at_once(op));
    splice::clear(recorder, CLEAR, dx, dx_band.len());
    for first in windows.clone().step_by(at_once) {
        let end = windows.end.min(first + at_once);
        let words = geometry(op, first * channels).chain([x_band.start]);
        recorder.for_each(SEARCH, &[x, call.scratch], (end - first) * channels, words);

        let reached =
            reach(op, first).start.max(dx_band.start)..reach(op, end - 1).end.min(dx_band.end);
        let operands: [Floats<'_>; 3] = [
            call.scratch,
            dy.skip((first - windows.start) * channels),
            dx.skip(reached.start - dx_band.start),
        ];
        let words = geometry(op, reached.start).chain([first, end]);
        recorder.for_each(ROUTE, &operands, reached.len(), words);
    }
}

fn windows_at_once(op: &MaxPool) -> usize {
    (MOST_WINNERS / op.channels).min(LIKELY_ROWS * op.window.output_pixels()).max(1)
}

/// The floats of the lines of `x` that a window spans.
fn reach(op: &MaxPool, window: usize) -> Range<usize> {
    let Window { input, output, kernel, stride, dilation, padding, .. } = op.window;
    let (image, line) = (window / output[1] / output[0], window / output[1] % output[0]);
    let (top, span) = (line * stride[0], (kernel[0] - 1) * dilation[0] + 1);
    let float = |line: usize| {
        (image * input[0] + line.saturating_sub(padding[0]).min(input[0])) * input[1] * op.channels
    };
    float(top)..float(top + span)
}

/// The values of [`GEOMETRY`].
fn geometry(op: &MaxPool, first_item: usize) -> impl Iterator<Item = usize> {
    let Window { input, output, kernel, stride, dilation, padding, .. } = op.window;
    let pairs = [input, output, kernel, stride, dilation, padding, [op.channels, first_item]];
    pairs.into_iter().flatten()
}
