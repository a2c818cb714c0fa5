//! Weights by name: a JSON header, then the tensors one after another.

use std::fmt;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use tightfit_files::Reader;
use tightfit_graph::{Encoding, Init, StateId, States};

use crate::error::{Fault, Result, refuse, require, some_of};
use crate::{FormatError, ReadState, floats};

/// The header's length comes first, and the header is padded to a multiple of this too.
const WORD: u64 = 8;
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// As in NumPy.
const MAX_RANK: usize = 64;

/// Writes the states `which` as float32. Equal weights give equal bytes.
pub fn write(
    out: &mut dyn Write,
    states: &States,
    which: &[StateId],
    read: ReadState,
) -> io::Result<()> {
    write_after("{", out, states, which, read)
}

/// As [`write()`], with the mark that `transformers` looks for.
pub(crate) fn write_for_pytorch(
    out: &mut dyn Write,
    states: &States,
    which: &[StateId],
    read: ReadState,
) -> io::Result<()> {
    write_after(r#"{"__metadata__":{"format":"pt"},"#, out, states, which, read)
}

/// `opening` is the header up to its first tensor.
fn write_after(
    opening: &str,
    out: &mut dyn Write,
    states: &States,
    which: &[StateId],
    read: ReadState,
) -> io::Result<()> {
    // The header is worded twice, to measure it and to write it, so that it is never held whole.
    let entries = || {
        which.iter().enumerate().scan(0, |end, (index, &id)| {
            let (state, start) = (&states[id], *end);
            *end += (state.elements() * size_of::<f32>()) as u64;
            let shape: Vec<String> = state.shape.iter().map(usize::to_string).collect();
            Some(format!(
                r#"{}{}:{{"dtype":"F32","shape":[{}],"data_offsets":[{start},{end}]}}"#,
                if index == 0 { "" } else { "," },
                serde_json::Value::from(state.name.as_str()),
                shape.join(","),
            ))
        })
    };
    let len =
        (opening.len() + "}".len() + entries().map(|entry| entry.len()).sum::<usize>()) as u64;
    let padded = len.next_multiple_of(WORD);
    out.write_all(&padded.to_le_bytes())?;
    out.write_all(opening.as_bytes())?;
    entries().try_for_each(|entry| out.write_all(entry.as_bytes()))?;
    write!(out, "}}{:1$}", "", (padded - len) as usize)?;
    for &id in which {
        let fetch = &mut |first, chunk: &mut [f32]| read(id, first, chunk);
        floats::write(out, Encoding::F32, states[id].elements(), fetch)?;
    }
    Ok(())
}

/// Whether a file is named as safetensors are, or begins as they do.
pub fn is(path: &Path) -> bool {
    let begins_so = || {
        let (mut file, mut first) = (Reader::open(path).ok()?, [0]);
        header_len(&mut file).ok().filter(|&len| len > 1)?;
        file.read_exact(&mut first).ok().filter(|()| first == *b"{")
    };
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("safetensors"))
        || begins_so().is_some()
}

/// Makes each state of the model start from the file's tensor of the same name, except those in
/// `skip`. Returns warnings about the names that only one side has.
pub fn overlay(
    path: &Path,
    states: &mut States,
    skip: &[String],
) -> std::result::Result<Vec<String>, FormatError> {
    let matched = vec![false; states.iter().len()];
    let mut overlay = Overlay { file: path, matched, unused: Vec::new(), states, skip };
    let applied = for_each_entry(path, &mut |name, entry| overlay.apply(name, entry));
    applied.and_then(|()| overlay.warnings()).map_err(|fault| fault.in_file(path))
}

/// Hands over the name and shape of each tensor in a file.
pub fn shapes(
    path: &Path,
    visit: &mut dyn FnMut(String, &[usize]),
) -> std::result::Result<(), FormatError> {
    let listed = for_each_entry(path, &mut |name, entry| {
        visit(name, &entry.shape);
        Ok(())
    });
    listed.map_err(|fault| fault.in_file(path))
}

/// Whether a name is that of BatchNorm's count of steps, which nothing depends on.
pub(crate) fn is_counter(name: &str) -> bool {
    name.ends_with("num_batches_tracked")
}

/// Hands over each tensor of a file's header as it is parsed.
pub(crate) fn for_each_entry(
    path: &Path,
    visit: &mut dyn FnMut(String, Entry) -> Result<()>,
) -> Result<()> {
    let mut file = Reader::open(path)?;
    let header = header_len(&mut file)?;
    let entries = Entries { file: path.into(), data: WORD + header..file.len(), visit };
    match serde_json::Deserializer::from_reader(file.take(header)).deserialize_map(entries) {
        Ok(outcome) => outcome,
        Err(error) if error.is_io() => Err(Fault::Io(error.into())),
        Err(error) => refuse!("the safetensors header is damaged: {error}"),
    }
}

fn header_len(file: &mut Reader) -> Result<u64> {
    let mut word = [0; WORD as usize];
    require!(file.len() >= WORD, "it is too short to be a safetensors file");
    file.read_exact(&mut word)?;
    let len = u64::from_le_bytes(word);
    require!(
        len <= file.len() - WORD,
        "it is truncated, or not a safetensors file; convert PyTorch checkpoints with \
         safetensors.torch.save_file"
    );
    require!(
        len <= MAX_HEADER_BYTES,
        "it is not a safetensors file, or its header is over 16 MiB; save it in shards"
    );
    Ok(len)
}

/// A tensor in a file.
pub(crate) struct Entry {
    pub shape: Vec<usize>,
    dtype: String,
    file: Arc<Path>,
    bytes: Range<u64>,
}

impl Entry {
    /// The tensor as the first contents of a state.
    pub(crate) fn init(&self, name: &str) -> Result<Init> {
        let encoding = match self.dtype.as_str() {
            "F32" => Encoding::F32,
            "F16" => Encoding::F16,
            "BF16" => Encoding::Bf16,
            "F64" => Encoding::F64,
            other => refuse!("tensor '{name}' has type {other}; only floating point is supported"),
        };
        let width = encoding.width() as u64;
        let bytes = self.shape.iter().fold(width, |bytes, &n| bytes.saturating_mul(n as u64));
        let found = self.bytes.end - self.bytes.start;
        require!(found == bytes, "tensor '{name}' has {found} bytes, not {bytes}");
        Ok(Init::Stored { file: self.file.clone(), offset: self.bytes.start, encoding })
    }
}

struct Overlay<'a> {
    file: &'a Path,
    states: &'a mut States,
    skip: &'a [String],
    matched: Vec<bool>,
    unused: Vec<String>,
}

impl Overlay<'_> {
    fn apply(&mut self, name: String, entry: Entry) -> Result<()> {
        if self.skip.contains(&name) || is_counter(&name) {
            return Ok(());
        }
        let Some(id) = self.states.find(&name).filter(|&id| self.states[id].role.is_of_model())
        else {
            self.unused.push(name);
            return Ok(());
        };
        let state = &mut self.states[id];
        require!(
            entry.shape == state.shape,
            "tensor '{name}' has shape {:?}, but the model's has {:?}; --classes replaces a head",
            entry.shape,
            state.shape
        );
        state.init = entry.init(&name)?;
        self.matched[id.index()] = true;
        Ok(())
    }

    fn warnings(&self) -> Result<Vec<String>> {
        let unmatched = self.states.iter().filter(|(id, state)| {
            state.role.is_of_model()
                && !self.matched[id.index()]
                && !self.skip.contains(&state.name)
        });
        let missing: Vec<&str> = unmatched.map(|(_, state)| state.name.as_str()).collect();
        let (file, ours, theirs) = (self.file.display(), some_of(&missing), some_of(&self.unused));
        require!(
            self.matched.contains(&true),
            "none of its tensors ({theirs}) is named like one of the model's ({ours})"
        );
        let mut warnings = Vec::new();
        if !missing.is_empty() {
            warnings.push(format!("{file} lacks {ours}, which keep the model's own values"));
        }
        if !self.unused.is_empty() {
            warnings.push(format!("{file} holds {theirs}, which the model does not use"));
        }
        Ok(warnings)
    }
}

/// Parses a header.
struct Entries<'a> {
    file: Arc<Path>,
    /// The part of the file that follows it.
    data: Range<u64>,
    visit: &'a mut dyn FnMut(String, Entry) -> Result<()>,
}

#[derive(Deserialize)]
struct Listed {
    dtype: String,
    #[serde(deserialize_with = "extents")]
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

fn extents<'de, D: Deserializer<'de>>(json: D) -> std::result::Result<Vec<usize>, D::Error> {
    struct Extents;

    impl<'de> Visitor<'de> for Extents {
        type Value = Vec<usize>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a shape")
        }

        fn visit_seq<A: SeqAccess<'de>>(
            self,
            mut list: A,
        ) -> std::result::Result<Vec<usize>, A::Error> {
            let mut shape = Vec::new();
            while let Some(extent) = list.next_element()? {
                if shape.len() == MAX_RANK {
                    return Err(A::Error::custom(format!("a shape has over {MAX_RANK} axes")));
                }
                shape.push(extent);
            }
            Ok(shape)
        }
    }

    json.deserialize_seq(Extents)
}

impl Entries<'_> {
    fn take(&mut self, name: String, listed: Listed) -> Result<()> {
        let Listed { dtype, shape, data_offsets: [start, end] } = listed;
        let inside = start <= end && end <= self.data.end - self.data.start;
        require!(inside, "the file ends before tensor '{name}' does; it may be truncated");
        let bytes = self.data.start + start..self.data.start + end;
        (self.visit)(name, Entry { shape, dtype, file: self.file.clone(), bytes })
    }
}

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = Result<()>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("tensors by name")
    }

    fn visit_map<A: MapAccess<'de>>(
        mut self,
        mut map: A,
    ) -> std::result::Result<Result<()>, A::Error> {
        let mut outcome = Ok(());
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" || outcome.is_err() {
                map.next_value::<IgnoredAny>()?;
            } else {
                outcome = self.take(name, map.next_value()?);
            }
        }
        Ok(outcome)
    }
}
