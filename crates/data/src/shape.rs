//! Matching the shapes of data to a model's.

use std::fmt::Display;

use crate::{DataError, InputSpec};

/// The model's shape with its open extents filled in, if `data` differs from it only by axes of
/// extent 1, which leave the order of the values alone.
pub(crate) fn fit(model: &[Option<usize>], data: &[usize]) -> Option<Vec<usize>> {
    let after = |extent, rest: Vec<usize>| [vec![extent], rest].concat();
    let paired = || match (model, data) {
        ([], []) => Some(Vec::new()),
        ([wanted, model @ ..], [extent, data @ ..]) if wanted.is_none_or(|w| w == *extent) => {
            Some(after(*extent, fit(model, data)?))
        }
        _ => None,
    };
    paired()
        .or_else(|| Some(after(1, fit(model.strip_prefix(&[Some(1)])?, data)?)))
        .or_else(|| fit(model, data.strip_prefix(&[1])?))
}

/// Splits an array's shape into a number of samples and the shape of one. With `may_be_single`
/// the array may be one sample with no batch axis.
pub(crate) fn split_samples(
    input: &InputSpec,
    extents: &[usize],
    may_be_single: bool,
    array: impl Display,
) -> Result<(usize, Vec<usize>), DataError> {
    let batched = extents.split_first().map(|(&samples, sample)| (samples, sample));
    let readings = [batched, may_be_single.then_some((1, extents))];
    // A reading with the model's own rank beats one that adds or drops axes.
    let same_rank = readings.iter().flatten().filter(|(_, s)| s.len() == input.shape.len());
    same_rank
        .chain(readings.iter().flatten())
        .find_map(|&(samples, sample)| Some((samples, fit(&input.shape, sample)?)))
        .ok_or_else(|| {
            let hint = match readings.iter().flatten().find(|(_, s)| is_channels_last(input, s)) {
                Some((_, sample)) if sample.len() + 1 == extents.len() => {
                    "it looks channels-last, so save numpy.moveaxis(x, -1, 1).copy()"
                }
                Some(_) => "it looks channels-last, so save numpy.moveaxis(x, -1, 0).copy()",
                None => "the first axis must count samples, and the rest match the model",
            };
            DataError::bad(format!(
                "{array} has shape {}, but the model's input '{}' takes samples of {}; {hint}",
                show(extents),
                input.name,
                show_open(&input.shape),
            ))
        })
}

fn is_channels_last(input: &InputSpec, sample: &[usize]) -> bool {
    let Some((&channels, rest)) = sample.split_last() else { return false };
    fit(&input.shape, &[&[channels], rest].concat()).is_some()
}

pub(crate) fn show(shape: &[usize]) -> String {
    format!("{shape:?}")
}

pub(crate) fn show_open(shape: &[Option<usize>]) -> String {
    let extents: Vec<_> = shape.iter().map(|e| e.map_or("?".into(), |e| e.to_string())).collect();
    format!("[{}]", extents.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Zero stands for an open extent.
    fn split(model: &[usize], data: &[usize], single: bool) -> Result<(usize, Vec<usize>), String> {
        let shape = model.iter().map(|&extent| (extent > 0).then_some(extent)).collect();
        let input = InputSpec { name: "x".into(), shape };
        split_samples(&input, data, single, "data").map_err(|error| error.to_string())
    }

    #[test]
    fn axes_of_one_and_open_extents_are_resolved() {
        assert_eq!(split(&[1, 28, 28], &[5, 28, 28], false), Ok((5, vec![1, 28, 28])));
        assert_eq!(split(&[1, 0, 0], &[5, 28, 20, 1], false), Ok((5, vec![1, 28, 20])));
        assert_eq!(split(&[1], &[5], true), Ok((5, vec![1])));
        assert_eq!(split(&[0], &[5], true), Ok((1, vec![5])));
        assert_eq!(split(&[3, 0, 0], &[3, 8, 9], true), Ok((1, vec![3, 8, 9])));
        assert_eq!(split(&[1, 28, 28], &[28, 28], true), Ok((1, vec![1, 28, 28])));
    }

    #[test]
    fn other_differences_are_refused_with_both_shapes() {
        assert!(split(&[3, 8, 8], &[3, 8, 8], false).is_err());
        assert!(split(&[784], &[5, 28, 28], true).is_err());
        let message = split(&[3, 0, 8], &[5, 8, 8, 3], false).unwrap_err();
        for part in ["[5, 8, 8, 3]", "[3, ?, 8]", "channels-last"] {
            assert!(message.contains(part), "{message}");
        }
    }
}
