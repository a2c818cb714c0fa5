//! Normalisation and softmax.

use tightfit_kernels::{FoldKind, Moments, Op, Unary};

use crate::expr::Operand;
use crate::formula::Domain;
use crate::gradient::Backward;
use crate::probability::Squash;
use crate::tensor::channels_last;
use crate::{Builder, Expr, Origin, Result, Role, Scalar, Tensor, require};

/// The operands of a batch normalisation, each with one value for each channel.
pub struct BatchNorm<'a> {
    /// Gamma.
    pub scale: &'a Tensor,
    /// Beta.
    pub bias: &'a Tensor,
    /// The running mean.
    pub mean: &'a Tensor,
    /// The running variance.
    pub variance: &'a Tensor,
    /// Added to the variance.
    pub epsilon: f32,
    /// To use the batch's own statistics: their weight in the running ones, as in PyTorch.
    /// Running statistics are updated if they are states with [`Role::Statistic`].
    pub momentum: Option<f32>,
}

impl Builder<'_> {
    /// Normalises each channel of `[N, C, ...]`.
    pub fn batch_norm(&mut self, x: &Tensor, norm: &BatchNorm) -> Result<Tensor> {
        let (gamma, beta) =
            (self.along_channels(norm.scale, x)?, self.along_channels(norm.bias, x)?);
        let running = [self.along_channels(norm.mean, x)?, self.along_channels(norm.variance, x)?];
        let scale = |builder: &mut Self, variance: &Tensor| {
            builder
                .map([&gamma, variance], |[gamma, v]| gamma / (v + norm.epsilon).unary(Unary::Sqrt))
        };
        let Some(momentum) = norm.momentum else {
            // A product and a sum of their own, so that a convolution's epilogue can take them.
            let scale = scale(self, &running[1])?;
            let shift = self.map([&beta, &running[0], &scale], |[b, mean, s]| b - mean * s)?;
            let scaled = self.map([x, &scale], |[x, scale]| x * scale)?;
            return self.map([&scaled, &shift], |[x, shift]| x + shift);
        };

        let x = self.store(x, &channels_last(x.rank()));
        let (channels, batched) = (x.shape[1], self.is_batched(&x));
        let op = Moments { pixels: x.elements() / channels, channels };
        let moments = [(); 2].map(|()| self.graph.add_value(channels, false, Origin::Computed));
        self.push_node(Op::Moments(op), vec![x.value], moments.to_vec());
        for (index, running) in running.iter().enumerate() {
            let Some(state) = self.graph.state(running.value) else { continue };
            if self.states[state].role != Role::Statistic {
                continue;
            }
            let fresh = self.graph.nodes.iter().all(|node| !node.outputs.contains(&running.value));
            require!(fresh, "'{}' is updated by two nodes", self.states[state].name);
            self.assign(&[state], &[moments[index]], |x| {
                let count = count(x[0], &op, batched);
                let unbiased = x[0] * (count / (count - 1.0).clamp(1.0, f32::INFINITY));
                vec![x[0].previous(0) * (1.0 - momentum) + [x[0], unbiased][index] * momentum]
            });
        }
        let [mean, variance] = moments.map(|value| Tensor::row_major(value, &gamma.shape));
        let scale = scale(self, &variance)?;
        self.map([&x, &mean, &scale, &beta], |[x, mean, scale, beta]| (x - mean) * scale + beta)
    }

    /// Gives each sample mean 0 and variance 1 over `axes`: the heart of layer, group and instance
    /// normalisation.
    pub fn standardize(&mut self, x: &Tensor, axes: &[usize], epsilon: f32) -> Result<Tensor> {
        let mean = self.mean(x, axes)?;
        let count = (x.elements() / mean.elements()) as f32;
        let squares =
            self.map_reduce([x, &mean], axes, FoldKind::Sum, |[x, m]| (x - m).pow(2.0))?;
        let scale = self.map([&squares], |[squares]| (squares / count + epsilon).pow(-0.5))?;
        self.map([x, &mean, &scale], |[x, mean, scale]| (x - mean) * scale)
    }

    /// Softmax along `axis`. Cross-entropy looks behind it.
    pub fn softmax(&mut self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let (max, sum) = self.softmax_terms(x, axis)?;
        let y = self.map([x, &max, &sum], |[x, max, sum]| (x - max).unary(Unary::Exp) / sum)?;
        self.logits.insert(y.value, (x.value, Squash::Softmax(y.shape[axis], y.strides[axis])));
        Ok(y)
    }

    /// The logarithm of [`Self::softmax`].
    pub fn log_softmax(&mut self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let (max, sum) = self.softmax_terms(x, axis)?;
        let log = self.map([&sum], |[sum]| sum.unary(Unary::Log))?;
        self.map([x, &max, &log], |[x, max, log]| x - max - log)
    }

    /// [`Self::log_softmax`] with one more sweep, so that a probability next to 1 keeps its digits.
    pub fn precise_log_softmax(&mut self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let (max, _) = self.softmax_terms(x, axis)?;
        let ties = self.map_reduce([x, &max], &[axis], FoldKind::Sum, |[x, m]| x.equal(m))?;
        // Each maximum adds `exp(0) - 1`: nothing, but with the gradient of its term.
        let rest = self.map_reduce([x, &max], &[axis], FoldKind::Sum, |[x, m]| {
            x.equal(m).select((x - m).unary(Unary::Expm1), (x - m).unary(Unary::Exp))
        })?;
        let log =
            self.map([&rest, &ties], |[rest, ties]| (rest + (ties - 1.0)).unary(Unary::Log1p))?;
        self.map([x, &max, &log], |[x, max, log]| x - max - log)
    }

    /// The maximum along an axis, and the sum of `exp(x - maximum)`.
    fn softmax_terms(&mut self, x: &Tensor, axis: usize) -> Result<(Tensor, Tensor)> {
        // The shift cancels, so its gradient is 0. It is a copy so that `x` is never detached.
        let max =
            self.map_reduce([x], &[axis], FoldKind::Max, |[x]| x.clamp(f32::MIN, f32::MAX))?;
        self.detached.insert(max.value);
        let sum =
            self.map_reduce([x, &max], &[axis], FoldKind::Sum, |[x, m]| (x - m).unary(Unary::Exp))?;
        Ok((max, sum))
    }

    /// A vector with one value for each channel of `x`, shaped to broadcast against it.
    pub fn along_channels(&mut self, vector: &Tensor, x: &Tensor) -> Result<Tensor> {
        let suits = x.shape.get(1) == Some(&vector.elements());
        require!(suits, "{:?} is not one value for each channel of {:?}", vector.shape, x.shape);
        let mut shape = vec![1; x.rank()];
        shape[1] = x.shape[1];
        self.reshape(vector, &shape)
    }
}

/// How many numbers each statistic covers.
fn count<'t>(beside: Expr<'t>, op: &Moments, batched: bool) -> Expr<'t> {
    let pixels = (op.pixels as f32).beside(beside);
    if batched { pixels * Scalar::Rows } else { pixels }
}

/// `dx = (dmean + 2 * dvariance * (x - mean)) / count`.
pub(crate) fn gradient(op: &Moments, pass: &mut Backward) {
    let (x, mean) = (pass.node.inputs[0], pass.node.outputs[0]);
    let batched = pass.builder.graph.value(x).batched;
    let [offset, slope] = [(0, 1.0), (1, 2.0)].map(|(output, factor)| {
        let gradient = pass.gradients_of_outputs[output].expect("both statistics are used");
        let domain = Domain::flat(op.channels, &[gradient]);
        pass.builder.compute(domain, |x| x[0] * factor / count(x[0], op, batched))
    });
    let mut operands = vec![(x, vec![op.channels, 1])];
    operands.extend([mean, slope, offset].map(|vector| (vector, vec![0, 1])));
    let domain = Domain { dims: vec![op.pixels, op.channels], operands, fold: None };
    let dx = pass.builder.compute(domain, |x| (x[0] - x[1]) * x[2] + x[3]);
    pass.add(0, dx);
}
