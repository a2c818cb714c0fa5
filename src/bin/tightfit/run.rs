//! `tightfit run`.

use serde::Serialize;
use tightfit::{Data, Output, Result};

use crate::arguments::Run;
use crate::console::{Console, percent, warn};

/// How many values of an output that is not a list of classes are printed as text.
const SHOWN: usize = 8;

#[derive(Serialize)]
struct Item<'a> {
    sample: usize,
    source: String,
    output: &'a str,
    shape: &'a [usize],
    values: &'a [f32],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top: Vec<Guess<'a>>,
}

#[derive(Serialize)]
struct Guess<'a> {
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<&'a str>,
    probability: f64,
}

pub fn run(arguments: &Run, console: &mut Console) -> Result<()> {
    let ran = tightfit::run(
        &arguments.model.settings(),
        Data::files(&arguments.input),
        arguments.output.as_deref(),
        &arguments.images.inference(arguments.batch),
        &arguments.resources.settings(),
        &mut |output| {
            if arguments.output.is_some() {
                return Ok(());
            }
            let Output { sample, name, shape, values, .. } = output;
            let top = guesses(&output, arguments.top);
            let item = Item { sample, source: output.source(), output: name, shape, values, top };
            console.item(&item, || describe(&item, output.classes.is_some()))
        },
    )?;
    warn(&ran.warnings);
    let wrote = |file: &std::path::PathBuf| {
        format!("Wrote {} for {} sample(s).", file.display(), ran.samples)
    };
    Ok(console.finish(&ran, &arguments.output.as_ref().map(wrote).unwrap_or_default())?)
}

/// The likeliest classes, if the output could be one score for each class.
fn guesses<'a>(output: &Output<'a>, count: usize) -> Vec<Guess<'a>> {
    let values = output.values;
    if output.shape.iter().filter(|&&extent| extent > 1).count() != 1 {
        return Vec::new();
    }
    let mut best: Vec<usize> = Vec::new();
    for index in 0..values.len() {
        best.insert(best.partition_point(|&other| values[other] >= values[index]), index);
        best.truncate(count);
    }
    let largest = values.iter().copied().fold(f32::MIN, f32::max);
    let odds = |value: f32| f64::from(value - largest).exp();
    let total: f64 = values.iter().copied().map(odds).sum();
    let guess = |index: usize| Guess {
        index,
        class: output.classes.and_then(|names| names.get(index)).map(String::as_str),
        probability: if output.probabilities {
            values[index].into()
        } else {
            odds(values[index]) / total
        },
    };
    best.into_iter().map(guess).collect()
}

fn describe(item: &Item, named: bool) -> String {
    let Item { source, output, shape, values, top, .. } = item;
    if top.is_empty() || (!named && values.len() <= SHOWN) {
        let more = if values.len() > SHOWN { " ... (--output saves all)" } else { "" };
        return format!(
            "{source}: {output} {shape:?} = {:?}{more}",
            &values[..values.len().min(SHOWN)]
        );
    }
    let guess = |guess: &Guess| match guess.class {
        Some(name) => format!("{name} {}", percent(guess.probability)),
        None => format!("{output}[{}] {}", guess.index, percent(guess.probability)),
    };
    format!("{source}: {}", top.iter().map(guess).collect::<Vec<_>>().join(", "))
}
