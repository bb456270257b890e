//! BFV homomorphic encryption, from the unaudited `fhe` crate, for one job: dot products of ciphertexts with plaintexts.
//!
//! The degree is 2,048 and the modulus has 48 bits. For 128 bits of security against a quantum computer, the
//! Homomorphic Encryption Standard allows 51 bits at that degree, with errors of deviation 3.2. Ours is 3.3.
//!
//! `fhe`'s own decoder admits polynomials on which its arithmetic panics, so ciphertexts have a fixed encoding here:
//! six bytes for each coefficient in NTT form, little-endian and reduced.

use std::sync::{Arc, LazyLock};

use fhe::bfv::{self, BfvParameters, BfvParametersBuilder};
use fhe_math::rq::{self, Context, Poly, Representation, traits::TryConvertFrom};
use fhe_rand::{SeedableRng, rngs::StdRng};
use fhe_traits::{FheDecoder, FheDecrypter, FheEncoder, FheEncrypter};

/// How many values a plaintext or a ciphertext holds.
pub const DEGREE: usize = 2048;
/// Values are integers modulo this prime.
pub const PLAINTEXT_MODULUS: i64 = 65_537;
/// The size of a new ciphertext: a seed and a polynomial.
pub const FRESH_BYTES: usize = SEED_BYTES + POLYNOMIAL_BYTES;
/// The size of a dot product.
pub const PRODUCT_BYTES: usize = 2 * POLYNOMIAL_BYTES;
/// A dot product always decrypts rightly if the absolute values of all its plaintexts' coefficients add up to no more.
pub const MAX_EXACT_WEIGHT: u64 = MAX_NOISE / MAX_FRESH_NOISE;
/// A dot product of this many terms has a wrong value with a probability under 2^-128, unless its plaintexts were crafted.
/// Messages are rounded down, and coefficients of one sign would add that bias up.
pub const MAX_TERMS: usize = 1024;

const MODULUS: u64 = 0xffff_ffff_c001;
const VARIANCE: usize = 11;
/// Errors are centred binomial, and so bounded. Scaling a message up rounds it by less than one more.
const MAX_FRESH_NOISE: u64 = 2 * VARIANCE as u64 + 1;
const MAX_NOISE: u64 = MODULUS / (2 * PLAINTEXT_MODULUS as u64) - 1;
const SEED_BYTES: usize = 32;
const COEFFICIENT_BYTES: usize = 6;
const POLYNOMIAL_BYTES: usize = DEGREE * COEFFICIENT_BYTES;
const FITS: &str = "the sizes are those of the parameters";

static PARAMETERS: LazyLock<Arc<BfvParameters>> = LazyLock::new(|| {
    let mut builder = BfvParametersBuilder::new();
    builder.set_degree(DEGREE).set_plaintext_modulus(PLAINTEXT_MODULUS as u64);
    builder.set_moduli(&[MODULUS]).set_variance(VARIANCE).build_arc().expect("the parameters are valid")
});

/// What a product does with the values of its factors.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// They are coefficients, of polynomials modulo `X^DEGREE + 1`.
    Coefficients,
    /// Each is multiplied with the one in the same place.
    Slots,
}

/// Bytes are not a ciphertext.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a ciphertext has a coefficient past the modulus")]
pub struct BadCiphertext;

/// A key for one request. BFV does not withstand chosen ciphertexts, so no key may serve a second.
pub struct SecretKey(bfv::SecretKey);

/// Values in the form in which they multiply a ciphertext.
pub struct Plaintext(Poly);

/// A new ciphertext, as its receiver has decoded it.
pub struct Ciphertext([Poly; 2]);

impl SecretKey {
    /// A new key.
    pub fn random() -> SecretKey {
        SecretKey(bfv::SecretKey::random(&PARAMETERS, &mut StdRng::from_seed(crate::random())))
    }

    /// Encrypts up to [`DEGREE`] values. The rest are zero.
    pub fn encrypt(&self, values: &[i64], encoding: Encoding, out: &mut [u8; FRESH_BYTES]) {
        let mut rng = StdRng::from_seed(crate::random());
        let ciphertext: bfv::Ciphertext = self.0.try_encrypt(&encode(values, encoding), &mut rng).expect(FITS);
        let (seed, body) = out.split_at_mut(SEED_BYTES);
        seed.copy_from_slice(&fhe::proto::bfv::Ciphertext::from(&ciphertext).seed);
        write(&ciphertext[0], body);
    }

    /// The values of a dot product, each as its residue nearest to zero. Failure does not depend on the key.
    pub fn decrypt(&self, product: &[u8; PRODUCT_BYTES], encoding: Encoding) -> Result<Vec<i64>, BadCiphertext> {
        let parts = product.chunks(POLYNOMIAL_BYTES).map(read).collect::<Result<_, _>>()?;
        let plaintext = self.0.try_decrypt(&bfv::Ciphertext::new(parts, &PARAMETERS).expect(FITS)).expect(FITS);
        Ok(Vec::<u64>::try_decode(&plaintext, encoding.of_fhe()).expect(FITS).into_iter().map(centred).collect())
    }
}

impl Plaintext {
    /// The bytes of memory that one takes.
    pub const BYTES: usize = DEGREE * size_of::<u64>();

    /// Up to [`DEGREE`] values. The rest are zero.
    pub fn new(values: &[i64], encoding: Encoding) -> Plaintext {
        // `fhe` would lift -1 to the plaintext modulus less one, and noise grows with the size of each coefficient.
        let coefficients = match encoding {
            Encoding::Coefficients => values.to_vec(),
            Encoding::Slots => {
                let lifted = Poly::try_convert_from(&encode(values, encoding), context(), false, None).expect(FITS);
                Vec::<u64>::from(&lifted).into_iter().map(centred).collect()
            }
        };
        let mut poly = Poly::try_convert_from(&coefficients, context(), false, Representation::PowerBasis).expect(FITS);
        poly.change_representation(Representation::Ntt);
        Plaintext(poly)
    }
}

impl Ciphertext {
    /// Decodes what [`SecretKey::encrypt`] wrote.
    pub fn decode(bytes: &[u8; FRESH_BYTES]) -> Result<Ciphertext, BadCiphertext> {
        let (seed, body) = bytes.split_first_chunk::<SEED_BYTES>().expect(FITS);
        Ok(Ciphertext([read(body)?, Poly::random_from_seed(context(), Representation::Ntt, *seed)]))
    }
}

/// Writes the sum of the products of each ciphertext with its plaintext. There must be at least one of each.
pub fn dot_product(ciphertexts: &[Ciphertext], plaintexts: &[&Plaintext], out: &mut [u8; PRODUCT_BYTES]) {
    assert_eq!(ciphertexts.len(), plaintexts.len(), "each ciphertext has its plaintext");
    for (part, out) in out.chunks_mut(POLYNOMIAL_BYTES).enumerate() {
        let sum = rq::dot_product(ciphertexts.iter().map(|own| &own.0[part]), plaintexts.iter().map(|own| &own.0));
        write(&sum.expect("there is a term"), out);
    }
}

impl Encoding {
    fn of_fhe(self) -> bfv::Encoding {
        match self {
            Encoding::Coefficients => bfv::Encoding::poly(),
            Encoding::Slots => bfv::Encoding::simd(),
        }
    }
}

fn context() -> &'static Arc<Context> {
    PARAMETERS.context_at_level(0).expect("there is a modulus")
}

fn encode(values: &[i64], encoding: Encoding) -> bfv::Plaintext {
    bfv::Plaintext::try_encode(values, encoding.of_fhe(), &PARAMETERS).expect(FITS)
}

fn centred(residue: u64) -> i64 {
    let residue = residue as i64;
    residue - PLAINTEXT_MODULUS * i64::from(residue > PLAINTEXT_MODULUS / 2)
}

fn write(poly: &Poly, out: &mut [u8]) {
    let coefficients = poly.coefficients();
    for (coefficient, out) in coefficients.iter().zip(out.as_chunks_mut::<COEFFICIENT_BYTES>().0) {
        out.copy_from_slice(&coefficient.to_le_bytes()[..COEFFICIENT_BYTES]);
    }
}

fn read(bytes: &[u8]) -> Result<Poly, BadCiphertext> {
    let widen = |&[a, b, c, d, e, f]: &[u8; COEFFICIENT_BYTES]| u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
    let coefficients = Vec::from_iter(bytes.as_chunks().0.iter().map(widen));
    if coefficients.iter().any(|coefficient| *coefficient >= MODULUS) {
        return Err(BadCiphertext);
    }
    Ok(Poly::try_convert_from(coefficients, context(), false, Representation::Ntt).expect(FITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn product(key: &SecretKey, values: &[i64], plaintext: &Plaintext, terms: usize, encoding: Encoding) -> Vec<i64> {
        let mut fresh = [0; FRESH_BYTES];
        let mut encrypted = |_| {
            key.encrypt(values, encoding, &mut fresh);
            Ciphertext::decode(&fresh).unwrap()
        };
        let mut out = [0; PRODUCT_BYTES];
        dot_product(&Vec::from_iter((0..terms).map(&mut encrypted)), &vec![plaintext; terms], &mut out);
        key.decrypt(&out, encoding).unwrap()
    }

    #[test]
    fn the_parameters_are_within_the_standards_post_quantum_table() {
        assert_eq!(PARAMETERS.degree(), 2048);
        assert!(PARAMETERS.moduli_sizes().iter().sum::<usize>() <= 51);
        assert!((VARIANCE as f64).sqrt() >= 3.2);
    }

    #[test]
    fn the_most_terms_fail_with_a_probability_under_the_stated_one() {
        // Errors are sub-Gaussian with their own variance. Rounding adds a third, where the plaintexts' signs are random.
        let largest = (PLAINTEXT_MODULUS / 2) as f64;
        let variance = (VARIANCE as f64 + 1.0 / 3.0) * (DEGREE * MAX_TERMS) as f64 * largest * largest;
        let bits = (MAX_NOISE as f64).powi(2) / (2.0 * variance) / 2f64.ln() - 1.0;
        assert!(bits > 128.0, "{bits}");
    }

    #[test]
    fn the_heaviest_plaintexts_give_exact_products() {
        let key = SecretKey::random();
        let heaviest = Plaintext::new(&[-PLAINTEXT_MODULUS / 2; DEGREE], Encoding::Coefficients);
        let expected = centred((-PLAINTEXT_MODULUS / 2 * MAX_TERMS as i64).rem_euclid(PLAINTEXT_MODULUS) as u64);
        assert_eq!(product(&key, &[1], &heaviest, MAX_TERMS, Encoding::Coefficients), [expected; DEGREE]);
        let slots = product(&key, &[0, 1, -2], &Plaintext::new(&[5, 6, 7, 8], Encoding::Slots), 3, Encoding::Slots);
        assert_eq!(slots[..5], [0, 18, -42, 0, 0]);
    }

    #[test]
    fn no_two_ciphertexts_are_alike_and_another_key_opens_none() {
        let key = SecretKey::random();
        let (mut one, mut other) = ([0; FRESH_BYTES], [0; FRESH_BYTES]);
        key.encrypt(&[7], Encoding::Coefficients, &mut one);
        key.encrypt(&[7], Encoding::Coefficients, &mut other);
        assert!(one.iter().zip(&other).filter(|(one, other)| one == other).count() < FRESH_BYTES / 100);
        let mut out = [0; PRODUCT_BYTES];
        dot_product(&[Ciphertext::decode(&one).unwrap()], &[&Plaintext::new(&[1], Encoding::Coefficients)], &mut out);
        let zeros = |key: &SecretKey| {
            key.decrypt(&out, Encoding::Coefficients).unwrap().iter().filter(|value| **value == 0).count()
        };
        assert_eq!(zeros(&key), DEGREE - 1);
        assert!(zeros(&SecretKey::random()) < 10);
    }

    #[test]
    fn a_coefficient_is_taken_up_to_the_modulus() {
        for (coefficient, is_taken) in [(MODULUS - 1, true), (MODULUS, false)] {
            let mut bytes = [0; FRESH_BYTES];
            bytes[FRESH_BYTES - COEFFICIENT_BYTES..].copy_from_slice(&coefficient.to_le_bytes()[..COEFFICIENT_BYTES]);
            assert_eq!(Ciphertext::decode(&bytes).is_ok(), is_taken);
        }
        assert_eq!(SecretKey::random().decrypt(&[0xff; PRODUCT_BYTES], Encoding::Slots), Err(BadCiphertext));
    }
}
