//! Directions as small integers, whose dot products are exact and the same in the clear as under encryption.

use moloch_protocol::error::{Error, Result};

/// A direction, scaled to a length of [`LENGTH`](Self::LENGTH) and rounded. That moves a cosine by about 0.003.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vector(Box<[i8]>);

impl Vector {
    /// The length before rounding.
    pub const LENGTH: i32 = i8::MAX as i32;
    /// The most dimensions.
    pub const MAX_DIMENSIONS: usize = 4096;

    /// The direction of any values, such as a model's embedding. Zeros stay zeros.
    ///
    /// # Errors
    /// [`Error::Input`] if a value is not finite, or there are none or too many.
    pub fn new(values: &[f32]) -> Result<Vector> {
        if !(1..=Vector::MAX_DIMENSIONS).contains(&values.len()) {
            let (most, given) = (Vector::MAX_DIMENSIONS, values.len());
            return Err(Error::input(format!("a vector has 1 to {most} dimensions, and this has {given}")));
        }
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            return Err(Error::input(format!("dimension {at} of the vector is not a finite number")));
        }
        Ok(Vector::of_parts(&[values]))
    }

    /// One part after another, each with an equal share of the length.
    pub(super) fn of_parts(parts: &[&[f32]]) -> Vector {
        let mut rounded = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        for part in parts {
            let square: f64 = part.iter().map(|value| f64::from(*value) * f64::from(*value)).sum();
            let scale =
                if square > 0.0 { f64::from(Vector::LENGTH) / (square * parts.len() as f64).sqrt() } else { 0.0 };
            rounded.extend(
                part.iter().map(|value| f64::from(*value) * scale).map(|value| (value + 0.5f64.copysign(value)) as i8),
            );
        }
        Vector(rounded.into())
    }

    /// Its values.
    pub fn values(&self) -> &[i8] {
        &self.0
    }

    /// The dot product. Divided by the square of [`LENGTH`](Self::LENGTH), it is the cosine.
    pub fn dot(&self, other: &Vector) -> i32 {
        self.0.iter().zip(&other.0).map(|(one, other)| i32::from(*one) * i32::from(*other)).sum()
    }
}
