//! Generating text with a language model.

mod sampler;
mod speaker;

use std::ops::ControlFlow;
use std::time::Instant;

use serde::Serialize;
use tightfit_formats::hf;
use tightfit_text::{Decoder, Tokenizer, TokenizerFiles};

use self::sampler::Sampler;
use self::speaker::Speaker;
use crate::error::require;
use crate::job::{
    Blueprint, Fitted, Machine, Network, Session, Tables, has_room, occasional, with_tokenizer,
};
use crate::{Error, Model, Resources, Result, VenueUsage};

/// What a chat template may add to a prompt.
const TEMPLATE_TOKENS: usize = 128;

/// The settings of [`generate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// The most tokens to add; 256 by default. Keys and values are planned for all of them.
    pub max_tokens: usize,
    /// Continue the prompt as it is, although the model has a chat template.
    pub raw: bool,
    /// What the logits are divided by before sampling. At 0, the default, the likeliest token wins.
    pub temperature: f64,
    /// Sample among this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Sample among the fewest of those whose probabilities add up to this; 1 by default.
    pub top_p: f64,
    /// The key of sampling.
    pub seed: u64,
}

impl Default for Generation {
    fn default() -> Self {
        Self { max_tokens: 256, raw: false, temperature: 0.0, top_k: None, top_p: 1.0, seed: 0 }
    }
}

impl Generation {
    fn check(&self) -> Result<()> {
        let Self { max_tokens, temperature, top_k, top_p, .. } = *self;
        require!(max_tokens > 0 && top_k != Some(0), "--max-tokens and --top-k must be at least 1");
        let is_usable = (0.0..f64::INFINITY).contains(&temperature);
        require!(is_usable, "--temperature must be finite and not negative");
        require!(top_p > 0.0 && top_p <= 1.0, "--top-p must be above 0, and at most 1");
        let is_cut = top_k.is_some() || top_p < 1.0;
        require!(temperature > 0.0 || !is_cut, "--top-k and --top-p need a --temperature above 0");
        Ok(())
    }
}

/// What [`generate`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Generated {
    /// The tokens of the prompt, with those of any chat template.
    pub prompt_tokens: usize,
    /// The ids that were added, with any that ended the text.
    pub tokens: Vec<u32>,
    /// Whether the model ended the text itself.
    pub finished: bool,
    /// The time for all of the prompt but its last token.
    pub prompt_seconds: f64,
    /// The time for the added tokens.
    pub seconds: f64,
    /// A bound on the peak of the whole process, known beforehand.
    pub peak_bytes: u64,
    /// That peak, where the system tells it.
    pub peak_rss_bytes: Option<u64>,
    /// The enclave and the GPUs, if the job had any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub venues: Vec<VenueUsage>,
    /// Things that the user should know.
    pub warnings: Vec<String>,
}

/// Answers a prompt through the model's chat template, or continues it if there is none.
///
/// `each` is handed the text as it appears, and may stop it by breaking.
pub fn generate(
    model: &Model,
    prompt: &str,
    generation: &Generation,
    resources: &Resources,
    each: &mut dyn FnMut(&str) -> ControlFlow<()>,
) -> Result<Generated> {
    generation.check()?;
    require!(model.sequence.is_none(), "--sequence is for data; see --max-tokens");
    let mut network = Network::open(model)?;
    let resources = &resources.settle(&mut network)?;
    let Prompt { ids: prompt, ends, mut decoder } =
        Prompt::read(&mut network, prompt, generation, resources)?;
    let (words, limit) = (language(&network)?.words(), language(&network)?.context());
    require!(
        prompt.len() < limit,
        "the prompt has {} tokens, and the model takes {limit} at most; shorten it",
        prompt.len()
    );
    let most = generation.max_tokens.min(limit - prompt.len());
    let fitted = fit(&mut network, [prompt.len(), most], decoder.heap_bytes(), resources)?;
    network.warnings.extend(fitted.warnings.clone());
    let (peak_bytes, mut session) = (fitted.peak, Session::start(fitted, 0)?);

    let start = Instant::now();
    Speaker::new(prompt.len()).prefill(&mut session, &prompt)?;
    let prompt_seconds = start.elapsed().as_secs_f64();
    let (mut sampler, mut tokens) = (Sampler::new(generation, words), Vec::with_capacity(most));
    let (mut token, mut finished) = (prompt[prompt.len() - 1], false);
    for position in (prompt.len() - 1..).take(most) {
        Speaker::decode(&mut session, token, position, &mut sampler.logits)?;
        token = sampler
            .choose(position)
            .ok_or_else(|| Error::failed("the logits are not finite; check the model's weights"))?;
        tokens.push(token);
        finished = ends.contains(&token);
        if finished || each(decoder.push(token)).is_break() {
            break;
        }
    }
    let _ = each(decoder.finish());
    Ok(Generated {
        prompt_tokens: prompt.len(),
        tokens,
        finished,
        prompt_seconds,
        seconds: start.elapsed().as_secs_f64() - prompt_seconds,
        peak_bytes,
        peak_rss_bytes: session.peak_resident(),
        venues: session.venues(),
        warnings: network.warnings,
    })
}

fn language(network: &Network) -> Result<&hf::Model> {
    let path = network.path.display();
    let refusal = || Error::bad(format!("--prompt is for language models, and {path} is not one"));
    network.language().ok_or_else(refusal)
}

/// All that is needed of the tokenizer.
struct Prompt {
    ids: Vec<u32>,
    /// The tokens that end a text.
    ends: Vec<u32>,
    decoder: Decoder,
}

impl Prompt {
    fn read(
        network: &mut Network,
        text: &str,
        generation: &Generation,
        resources: &Resources,
    ) -> Result<Self> {
        let files = TokenizerFiles::open(language(network)?.tokenizer_folder())?;
        let needed = occasional(files.heap_bytes() + files.generating_bytes(text));
        network.opening_bytes = network.opening_bytes.max(needed);
        if !has_room(network, resources, needed) {
            // No plan fits then, and the refusal names a budget that holds a token for each byte.
            let half = language(network)?.context().div_ceil(2);
            let lens = [text.len() + TEMPLATE_TOKENS, generation.max_tokens].map(|n| n.min(half));
            fit(network, lens, files.generating_bytes(text), resources)?;
        }
        let (model, is_chat) = (language(network)?, files.has_chat_template() && !generation.raw);
        let mut ends = model.end_tokens()?;
        let read = |tokenizer: &Tokenizer| {
            let decoder = tokenizer.decoder()?;
            let (ids, decoder) = match is_chat {
                true => (tokenizer.encode_chat(text)?, decoder),
                false => (tokenizer.encode(text)?, decoder.continuing()),
            };
            ends.extend(tokenizer.end_of_text());
            Ok(Self { ids, ends, decoder })
        };
        let prompt = with_tokenizer(files, read)?;
        require!(!prompt.ids.is_empty(), "the prompt is empty");
        let is_known = prompt.ids.iter().all(|&id| (id as usize) < model.words());
        require!(is_known, "the tokenizer gives ids beyond the model's {} words", model.words());
        Ok(prompt)
    }
}

/// Plans for a prompt and the tokens after it.
fn fit(
    network: &mut Network,
    [prompt, added]: [usize; 2],
    decoder_bytes: u64,
    resources: &Resources,
) -> Result<Fitted> {
    let speaker = Speaker::new(prompt);
    let (graphs, mut states) = speaker.graphs(language(network)?, prompt + added - 1)?;
    network.overlay_weights(&mut states)?;
    let in_run = [added, speaker.chunks].map(|runs| runs as u64)[..graphs.len()].to_vec();
    let sampler_bytes = Sampler::WORD_BYTES * language(network)?.words() as u64;
    let machine = Machine::find(resources, None)?;
    let mut blueprint = Blueprint::new(network, machine, (graphs, states, Tables::default()), 1);
    blueprint.buffers =
        decoder_bytes + sampler_bytes + (size_of::<u32>() * (prompt + added)) as u64;
    blueprint.duty.in_run = Some(in_run);
    blueprint.fit(resources, None)
}
