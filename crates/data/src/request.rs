//! What a job asks of its data.

use serde::{Deserialize, Serialize};

/// A model input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputSpec {
    /// The name that its array goes by.
    pub name: String,
    /// Its shape without the batch axis, with None where the model leaves an extent open.
    pub shape: Vec<Option<usize>>,
}

/// What the data must supply.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The model's inputs.
    pub inputs: &'a [InputSpec],
    /// Whether labels are needed. If not, any that the data has are ignored.
    pub labels: bool,
    /// Applies to images and IDX only.
    pub preprocessing: &'a Preprocessing,
    /// Applies to images and IDX only.
    pub augmentation: Augmentation,
    /// Fixes the numbering of an image folder's classes.
    pub classes: Option<&'a [String]>,
}

/// How an image becomes a model's input. It travels in the trained model, as JSON.
///
/// The steps are torchvision's: `Resize`, `CenterCrop`, `ToTensor` and `Normalize`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preprocessing {
    /// The length that the shorter side is resized to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resize: Option<usize>,
    /// With no `resize`, the height and width that the resized image just covers. By default
    /// that is `size`; cropping for an input that is not square records something larger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cover: Option<[usize; 2]>,
    /// The final height and width. Extents that the model fixes take precedence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<[usize; 2]>,
    /// Subtracted from pixels in 0..1: one value, or one for each channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<Vec<f32>>,
    /// What pixels are then divided by: one value, or one for each channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub std: Option<Vec<f32>>,
}

/// Random changes to training images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Augmentation {
    /// Mirror half of them left to right.
    pub flip: bool,
    /// Crop anywhere in the resized image, not only at its centre.
    pub crop: bool,
}
