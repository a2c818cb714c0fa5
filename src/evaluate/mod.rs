//! Measuring loss and accuracy.

mod exam;
mod tally;

use serde::Serialize;
use tightfit_data::{Augmentation, DarknetData, Dataset};
use tightfit_graph::{StateId, Totals};

pub(crate) use self::exam::Exam;
pub(crate) use self::tally::{Tally, numbers, predict};
use crate::error::require;
use crate::job::{
    Blueprint, Diet, Duty, Machine, Network, Opened, Order, SampleFeed, Session, Sink, Sums, Wanted,
};
use crate::seal::Purpose;
use crate::{
    CachedTable, Criterion, Data, Error, Inference, Model, Resources, Result, VenueUsage, Watcher,
};

/// What [`evaluate`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// How many samples there were.
    pub samples: usize,
    /// The mean loss; NaN if a sealed model withholds it.
    pub loss: f64,
    /// The share of labels that were predicted; none for regression.
    pub accuracy: Option<f64>,
    /// The share of samples whose class is among the five likeliest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top5_accuracy: Option<f64>,
    /// Another number of guesses, if [`Inference::top`] or the data asks for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
    /// The share of samples whose class is among that many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k_accuracy: Option<f64>,
    /// For segmentation, the mean of the values of `iou` that there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub miou: Option<f64>,
    /// For each class, its intersection over its union in the whole set. A class has none if it is
    /// ignored, or neither labelled nor predicted anywhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub iou: Vec<Option<f64>>,
    /// For each true class, how often each class was predicted. See [`Inference::confusion`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confusion: Vec<Vec<u64>>,
    /// The names of the classes, if they are known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// The weights of the classes in the loss, if they have any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub class_weights: Vec<f32>,
    /// For a language model, the exponential of the loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perplexity: Option<f64>,
    /// The peak of the whole process, where the system tells it.
    pub peak_rss_bytes: Option<u64>,
    /// The tables whose rows were fetched as they were used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cached_tables: Vec<CachedTable>,
    /// The enclave and the GPUs, if the job had any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub venues: Vec<VenueUsage>,
    /// Things that the user should know.
    pub warnings: Vec<String>,
}

/// Scores a model on labelled data, or on its part for validation if it has parts.
pub fn evaluate(
    model: &Model,
    data: Data<'_>,
    criterion: &Criterion,
    inference: &Inference,
    resources: &Resources,
) -> Result<Evaluation> {
    let mut network = Network::open_for(model, Some(&data))?;
    let resources = &resources.settle(&mut network)?;
    let criterion = &criterion.over(&network.recipe)?.for_scoring();
    let data = network.data_to_score(data)?.held_out();
    require!(inference.top != Some(0), "--top must be at least 1");
    let top_k = inference.top.map_or_else(|| own_top(&data), |top| Ok(Some(top)))?;
    let wanted = Wanted {
        labels: true,
        images: &inference.images,
        augmentation: Augmentation::default(),
        resources,
    };
    let data = Opened::new(data, &mut network, wanted)?.scored_by(criterion);
    network.adopt(&data);
    let criterion = &data.weigh(&mut network, criterion)?;
    let sealed =
        resources.protection.sealed_batch(Purpose::Evaluate, inference.batch, data.samples);
    let asked =
        Inference { batch: sealed.unwrap_or(inference.batch), top: top_k, ..inference.clone() };
    let Exam { graphs, states, tables, scoring, totals, mut tally } =
        Exam::new(&mut network, &data.shapes, criterion, &asked, resources)?;

    let batch = sealed.unwrap_or(inference.batch.min(data.samples));
    let machine = Machine::find(resources, None)?;
    let blueprint = Blueprint {
        data: Diet {
            main: Some(&data),
            checked_floats: scoring.label_floats,
            ..Diet::labelled(&data.shapes)
        },
        buffers: tally.as_ref().map_or(0, Tally::heap_bytes),
        duty: Duty::one_pass(Some(data.samples), batch),
        ..Blueprint::new(&network, machine, (graphs, states, tables), batch)
    };
    let fitted = blueprint.fit(resources, None)?;
    network.warnings.extend(fitted.warnings.clone());
    let mut data = data.prepare(&fitted.machine, fitted.in_memory[0])?;
    scoring.check_labels(&mut *data)?;
    let mut session = Session::start(fitted, 0)?;
    let sums = score(&mut session, 0, &totals, &mut *data, tally.as_mut(), &resources.watcher)?;
    if !sums.loss().is_finite() {
        return Err(Error::failed(format!(
            "the loss is {}; check the model's weights",
            sums.loss()
        )));
    }
    let is_told = |top: &usize| network.told_classes().is_none_or(|told| *top <= told);
    let among_top = |top: Option<usize>| tally.as_ref()?.among_top(top.filter(is_told)?);
    let (top5_accuracy, top_k_accuracy) = (among_top(Some(5)), among_top(top_k));
    Ok(Evaluation {
        samples: data.samples(),
        loss: network.told_loss(sums.loss()),
        accuracy: sums.accuracy(),
        top5_accuracy,
        top_k: top_k_accuracy.and(top_k),
        top_k_accuracy,
        miou: tally.as_ref().and_then(Tally::mean_iou),
        iou: tally.iter().flat_map(Tally::iou).collect(),
        confusion: tally.map(|tally| tally.confusion).unwrap_or_default(),
        classes: network.classes.take().unwrap_or_default(),
        class_weights: criterion.class_weights.clone(),
        perplexity: network.language().map(|_| sums.loss().exp()),
        peak_rss_bytes: session.peak_resident(),
        venues: session.venues(),
        cached_tables: session.homes.rows.describe(),
        warnings: network.warnings,
    })
}

/// The number of guesses that Darknet's `.data` file asks for.
fn own_top(data: &Data) -> Result<Option<usize>> {
    let [path] = data.paths() else { return Ok(None) };
    Ok(DarknetData::open(path).ok().flatten().map_or(Ok(None), |file| file.top())?)
}

/// Runs a program that reports `totals` over all of the data. A `tally` starts afresh.
pub(crate) fn score(
    session: &mut Session,
    program: usize,
    totals: &Totals<StateId>,
    data: &mut dyn Dataset,
    mut tally: Option<&mut Tally>,
    watcher: &Watcher,
) -> Result<Sums> {
    let mut sums = Sums::default();
    tally.iter_mut().for_each(|tally| tally.clear());
    let sink: Sink = &mut |_, column, _, _, values| {
        tally.iter_mut().for_each(|tally| tally.add(column, values));
        Ok(())
    };
    for positions in session.batches(data.samples(), 0) {
        let done = positions.end;
        let feed = SampleFeed { data, order: Order::default(), positions, sink: Some(&mut *sink) };
        session.run(program, feed, 0)?;
        sums.add(session.sums(totals)?);
        watcher.tell_samples(done, data.samples())?;
    }
    Ok(sums)
}
