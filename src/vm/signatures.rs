//! Checking signatures: each when it is asked about, or a block's together and twice as fast.
//!
//! ZIP 215's rules make a batch valid exactly when all of its signatures are.

use ed25519_zebra::batch::Verifier;
use ed25519_zebra::{Signature, VerificationKey, VerificationKeyBytes};
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::SeedableRng;

/// A longer batch is hardly faster for each signature.
const BATCH_SIGNATURES: usize = 512;

#[derive(Default)]
pub struct Signatures {
    /// Whether each is taken for valid until its batch is checked.
    assuming: bool,
    batch: Verifier,
    assumed: usize,
    doubted: bool,
}

impl Signatures {
    pub fn assuming() -> Self {
        Self { assuming: true, ..Self::default() }
    }

    pub fn verify(&mut self, key: [u8; 32], signature: Signature, message: &[u8]) -> bool {
        if !self.assuming {
            let key = VerificationKey::try_from(key);
            return key.and_then(|key| key.verify(&signature, message)).is_ok();
        }
        self.batch.queue((VerificationKeyBytes::from(key), signature, message));
        self.assumed += 1;
        if self.assumed.is_multiple_of(BATCH_SIGNATURES) {
            self.check_batch();
        }
        true
    }

    /// Whether every answer so far was right.
    pub fn confirm(&mut self) -> bool {
        if !self.assumed.is_multiple_of(BATCH_SIGNATURES) {
            self.check_batch();
        }
        !self.doubted
    }

    fn check_batch(&mut self) {
        // A forger who knew the weights could make two wrong signatures cancel.
        let (batch, mut seed) = (std::mem::take(&mut self.batch), [0; 32]);
        self.doubted = self.doubted
            || getrandom::fill(&mut seed).is_err()
            || batch.verify(ChaCha20Rng::from_seed(seed)).is_err();
    }
}
