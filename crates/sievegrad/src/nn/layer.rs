//! What all layers, and models made of them, have in common.

use super::{Parameter, Weight};
use crate::error::ensure;
use crate::{Device, NamedTensors, Result};

/// Weights in a fixed order, each with its name.
pub type NamedWeights = Vec<(String, Weight)>;

/// Anything that owns weights. A model lists those of its layers:
///
/// ```
/// use sievegrad::nn::{Layer, Linear, NamedWeights};
/// use sievegrad::{DType, Rng};
///
/// struct Model(Linear, Linear);
///
/// impl Layer for Model {
///     fn weights(&self) -> NamedWeights {
///         [self.0.weights_under("hidden"), self.1.weights_under("head")].concat()
///     }
/// }
///
/// let mut rng = Rng::new(0);
/// let model = Model(Linear::new(4, 8, DType::F32, &mut rng)?, Linear::new(8, 2, DType::F32, &mut rng)?);
/// assert_eq!(model.state_dict()["head.weight"].shape(), [2, 8]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub trait Layer {
    /// Handles to the weights.
    fn weights(&self) -> NamedWeights;

    /// The weights, named `prefix.name`.
    fn weights_under(&self, prefix: &str) -> NamedWeights {
        self.weights()
            .into_iter()
            .map(|(name, weight)| (format!("{prefix}.{name}"), weight))
            .collect()
    }

    /// What an optimizer takes.
    fn parameters(&self) -> Vec<Parameter> {
        self.weights().iter().map(|(_, weight)| weight.values().clone()).collect()
    }

    /// Moves the weights to `device`, in place.
    fn to(self, device: Device) -> Result<Self>
    where
        Self: Sized,
    {
        self.parameters().iter().try_for_each(|parameter| parameter.move_to(device))?;
        Ok(self)
    }

    /// The current weights, off the graph. Later steps do not change them.
    fn state_dict(&self) -> NamedTensors {
        self.weights().into_iter().map(|(name, weight)| (name, weight.get().detach())).collect()
    }

    /// Sets every weight, or none if `state` does not have exactly their names and shapes.
    fn load_state_dict(&self, state: &NamedTensors) -> Result<()> {
        let (weights, mut updates) = (self.weights(), Vec::new());
        for (name, weight) in &weights {
            ensure!(state.contains_key(name), Invalid, "load_state_dict: {name} is missing");
            updates.push(weight.values_for(name, &state[name].detach())?);
        }
        for name in state.keys() {
            ensure!(
                weights.iter().any(|(own, _)| own == name),
                Invalid,
                "load_state_dict: there is no weight named {name}"
            );
        }
        weights
            .iter()
            .zip(&updates)
            .try_for_each(|((_, weight), values)| weight.values().set(values))
    }
}

impl Layer for NamedWeights {
    fn weights(&self) -> NamedWeights {
        self.clone()
    }
}

/// Layers in a row, named by their numbers.
impl<L: Layer> Layer for [L] {
    fn weights(&self) -> NamedWeights {
        self.iter()
            .enumerate()
            .flat_map(|(number, layer)| layer.weights_under(&number.to_string()))
            .collect()
    }
}

/// Implements [`Layer`] from the fields that hold weights. Those after `optional` are `Option`s.
macro_rules! layer {
    ($Layer:ident: $($field:ident),* $(; optional $($optional:ident),*)?) => {
        impl $crate::nn::Layer for $Layer {
            fn weights(&self) -> $crate::nn::NamedWeights {
                let all = [$((stringify!($field), Some(self.$field.clone().into())),)* $($((stringify!($optional), self.$optional.clone().map(Into::into)),)*)?];
                all.into_iter().filter_map(|(name, weight)| Some((name.into(), weight?))).collect()
            }
        }
    };
}
pub(super) use layer;
