//! Steps that are computed together, so that the values between them are never stored.
//!
//! Each is still rounded on its own, so a chain changes no bit.

use super::step_set::StepSet;
use super::{Binary, Map, Step};

#[derive(Clone, Copy)]
pub(super) enum Chain {
    /// A step that joins no others.
    Single(Step),
    Affine(Affine),
    Choice(Choice),
}

/// `(x - centre) * factor + terms[0] + terms[1]`, within `limits`: most of a normalisation.
#[derive(Clone, Copy)]
pub(super) struct Affine {
    pub(super) x: u8,
    pub(super) centre: Option<u8>,
    pub(super) factor: u8,
    pub(super) terms: [Option<u8>; 2],
    pub(super) limits: [f32; 2],
}

/// `then` where `less[0] < less[1]`, and elsewhere `otherwise * factor`: a leaky rectifier, or a
/// rectifier's gradient.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub(super) less: [u8; 2],
    pub(super) then: u8,
    pub(super) otherwise: u8,
    pub(super) factor: Option<u8>,
}

impl Chain {
    pub(super) const MAX_FETCHES: usize = 3;

    /// How many prefetches go with each vector of the chain: more for a longer one.
    pub(super) fn fetches(self) -> usize {
        match self {
            Self::Single(_) => 1,
            Self::Choice(_) => 2,
            Self::Affine(_) => Self::MAX_FETCHES,
        }
    }

    pub(super) fn for_each_operand(self, mut visit: impl FnMut(usize)) {
        let operands = match self {
            Self::Single(step) => return step.for_each_operand(visit),
            Self::Affine(Affine { x, centre, factor, terms: [first, second], .. }) => {
                [Some(x), centre, Some(factor), first, second]
            }
            Self::Choice(Choice { less: [a, b], then, otherwise, factor }) => {
                [Some(a), Some(b), Some(then), Some(otherwise), factor]
            }
        };
        operands.into_iter().flatten().for_each(|step| visit(step.into()));
    }
}

/// How the steps of a map are joined.
pub(super) struct Chains {
    /// The steps that end a chain, and so are stored.
    pub(super) ends: StepSet,
    /// The chain of each of those.
    pub(super) ending_at: [Chain; Map::MAX_STEPS],
}

impl Chains {
    pub(super) fn new(map: &Map, varying: StepSet) -> Self {
        let (mut read, mut kept) = (StepSet::default(), StepSet::default());
        for step in &map.steps {
            step.for_each_operand(|operand| match read.contains(operand) {
                true => kept.insert(operand),
                false => read.insert(operand),
            });
        }
        map.results.iter().for_each(|&result| kept.insert(result.into()));

        let (steps, joinable) = (&map.steps[..], varying.without(kept));
        let mut ends = StepSet::first(steps.len());
        let mut ending_at = [Chain::Single(Step::Constant(0.0)); Map::MAX_STEPS];
        for (index, &last) in steps.iter().enumerate().rev() {
            if !ends.contains(index) {
                continue;
            }
            let mut search = Search { steps, joinable, inner: StepSet::default() };
            let chain = search.chain(last).filter(|_| !search.inner.is_empty());
            ending_at[index] = chain.unwrap_or(Chain::Single(last));
            ends = ends.without(search.inner);
        }
        Self { ends, ending_at }
    }
}

/// Follows operands back from the end of a chain.
struct Search<'a> {
    steps: &'a [Step],
    /// The varying steps that are no result, and are read once.
    joinable: StepSet,
    /// The steps that have been taken into the chain.
    inner: StepSet,
}

impl Search<'_> {
    fn chain(&mut self, last: Step) -> Option<Chain> {
        match last {
            Step::Select(test, then, otherwise) => {
                let less = self.operands_of(test, Binary::Less)?;
                let product = self.operands_of(otherwise, Binary::Mul);
                let (otherwise, factor) = product.map_or((otherwise, None), |[a, b]| (a, Some(b)));
                Some(Chain::Choice(Choice { less, then, otherwise, factor }))
            }
            Step::Clamp(x, low, high) => {
                let sum = self.join(x, |this, sum| this.affine(sum, 2))?;
                Some(Chain::Affine(Affine { limits: [low, high], ..sum }))
            }
            _ => self.affine(last, 2).map(Chain::Affine),
        }
    }

    /// `step` as a product with at most so many `terms` added.
    fn affine(&mut self, step: Step, terms: usize) -> Option<Affine> {
        match step {
            Step::Binary(Binary::Add, a, b) if terms > 0 => {
                [(a, b), (b, a)].into_iter().find_map(|(sum, term)| {
                    let mut affine = self.join(sum, |this, sum| this.affine(sum, terms - 1))?;
                    affine.terms[terms - 1] = Some(term);
                    Some(affine)
                })
            }
            Step::Binary(Binary::Mul, a, b) => {
                let centred = [(a, b), (b, a)].into_iter().find_map(|(difference, factor)| {
                    let [x, centre] = self.operands_of(difference, Binary::Sub)?;
                    Some((x, Some(centre), factor))
                });
                let (x, centre, factor) = centred.unwrap_or((a, None, b));
                let limits = [f32::NEG_INFINITY, f32::INFINITY];
                Some(Affine { x, centre, factor, terms: [None; 2], limits })
            }
            _ => None,
        }
    }

    /// Takes step `index` into the chain, if it may be and is a `function`.
    fn operands_of(&mut self, index: u8, function: Binary) -> Option<[u8; 2]> {
        self.join(index, |_, step| match step {
            Step::Binary(found, a, b) if found == function => Some([a, b]),
            _ => None,
        })
    }

    /// Takes step `index` into the chain, if it may be and `recognise` knows it.
    fn join<T>(
        &mut self,
        index: u8,
        recognise: impl FnOnce(&mut Self, Step) -> Option<T>,
    ) -> Option<T> {
        let index = usize::from(index);
        let step = self.joinable.contains(index).then(|| self.steps[index])?;
        recognise(self, step).inspect(|_| self.inner.insert(index))
    }
}
